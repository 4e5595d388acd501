"""Fine-tunes a sound encoder to tag clips with a plain `Trainer`.

The table is in Freesound's form: train.csv has the columns fname and labels ("dog,rain"), and the clips are in train/.

python examples/tag_sounds_with_trainer.py runs/encoder train.csv runs/tagger 1000
"""

import csv
import sys
from pathlib import Path

from transformers import AutoFeatureExtractor, AutoModelForAudioClassification, Trainer, TrainingArguments, pipeline

import hf_d2v

encoder, table, output_dir, steps = sys.argv[1:]
with Path(table).open(encoding="utf-8-sig", newline="") as file:
    rows = [
        {"audio": Path(table).with_suffix("") / row["fname"], "labels": list(filter(None, row["labels"].split(",")))}
        for row in csv.DictReader(file)
    ]
held_out = max(1, len(rows) // 10)
train, validation = rows[:-held_out], rows[-held_out:]

names = sorted({name for row in rows for name in row["labels"]})
model = AutoModelForAudioClassification.from_pretrained(
    encoder,
    problem_type="multi_label_classification",
    id2label=dict(enumerate(names)),
    label2id={name: i for i, name in enumerate(names)},
    pooling="linear_softmax",
    window_seconds=10.0,  # a longer clip is scored in windows of this length
)
trainer = Trainer(
    model,
    TrainingArguments(output_dir, max_steps=int(steps), learning_rate=1e-3, remove_unused_columns=False),
    data_collator=hf_d2v.D2VDataCollatorForClassification(model.config),
    train_dataset=train,
    eval_dataset=validation,
    processing_class=AutoFeatureExtractor.from_pretrained(encoder),
    compute_metrics=hf_d2v.ClassificationMetrics(model.config),
)
trainer.train()
trainer.save_model()
print(f"label-weighted LRAP {trainer.evaluate()['eval_lwlrap']:.3f}")

tagger = pipeline("audio-classification", model=output_dir)
print(tagger(hf_d2v.load_audio(validation[0]["audio"], model.config.sampling_rate), function_to_apply="sigmoid"))
