"""Fine-tunes a pretrained encoder with a plain `Trainer`, on a folder with a metadata.csv (file_name, text).

python examples/finetune_ctc_with_trainer.py runs/encoder transcribed/ runs/recogniser 1000
"""

import csv
import sys
from pathlib import Path

from transformers import AutoModelForCTC, Trainer, TrainingArguments, pipeline

import hf_d2v

encoder, folder, output_dir, steps = sys.argv[1:]
with Path(folder, "metadata.csv").open(encoding="utf-8-sig", newline="") as file:
    rows = [{"audio": Path(folder, row["file_name"]), "text": row["text"]} for row in csv.DictReader(file)]
held_out = max(1, len(rows) // 10)
train, validation = rows[:-held_out], rows[-held_out:]

processor = hf_d2v.build_processor(row["text"] for row in train)
model = AutoModelForCTC.from_pretrained(encoder, vocab_size=len(processor.tokenizer))
metrics = hf_d2v.CTCMetrics(processor)
trainer = Trainer(
    model,
    TrainingArguments(output_dir, max_steps=int(steps), learning_rate=1e-3, remove_unused_columns=False),
    data_collator=hf_d2v.D2VDataCollatorForCTC(processor),
    train_dataset=train,
    eval_dataset=validation,
    processing_class=processor,
    compute_metrics=metrics,
    preprocess_logits_for_metrics=metrics.best_labels,
)
trainer.train()
trainer.save_model()
print(f"WER {trainer.evaluate()['eval_wer']:.1%}")

recogniser = pipeline("automatic-speech-recognition", model=output_dir)
print(recogniser(hf_d2v.load_audio(validation[0]["audio"]))["text"])
