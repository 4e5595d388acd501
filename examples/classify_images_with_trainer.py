"""Fine-tunes an image encoder with a plain `Trainer`, on a folder with a subfolder for each class.

python examples/classify_images_with_trainer.py runs/encoder animals/ runs/classifier 1000
"""

import random
import sys
from pathlib import Path

from transformers import AutoModelForImageClassification, BitImageProcessorPil, Trainer, TrainingArguments

import hf_d2v

encoder, folder, output_dir, steps = sys.argv[1:]
rows = [{"image": path, "label": path.parent.name} for path in sorted(Path(folder).glob("[!.]*/[!.]*"))]
random.Random(0).shuffle(rows)
held_out = max(1, len(rows) // 10)

names = sorted({row["label"] for row in rows})
model = AutoModelForImageClassification.from_pretrained(
    encoder, id2label=dict(enumerate(names)), label2id={name: i for i, name in enumerate(names)}
)
processor = BitImageProcessorPil.from_pretrained(encoder)
trainer = Trainer(
    model,
    TrainingArguments(output_dir, max_steps=int(steps), learning_rate=1e-3, remove_unused_columns=False),
    data_collator=hf_d2v.D2VDataCollatorForClassification(model.config, processor),
    train_dataset=rows[held_out:],
    eval_dataset=rows[:held_out],
    processing_class=processor,
    compute_metrics=hf_d2v.ClassificationMetrics(model.config),
)
trainer.train()
trainer.save_model()
print(f"accuracy {trainer.evaluate()['eval_accuracy']:.1%}")
