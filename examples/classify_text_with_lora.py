"""Fine-tunes a text encoder with LoRA and a plain `Trainer`, on a CSV file with the columns sentence and label.

python examples/classify_text_with_lora.py runs/encoder train.csv runs/classifier 1000
"""

import csv
import sys
from pathlib import Path

from peft import LoraConfig, get_peft_model
from transformers import AutoModelForSequenceClassification, AutoTokenizer, Trainer, TrainingArguments, pipeline

import hf_d2v

encoder, table, output_dir, steps = sys.argv[1:]
with Path(table).open(encoding="utf-8-sig", newline="") as file:
    rows = [{"text": row["sentence"], "label": row["label"]} for row in csv.DictReader(file)]

names = sorted({row["label"] for row in rows})
tokenizer = AutoTokenizer.from_pretrained(encoder)
model = AutoModelForSequenceClassification.from_pretrained(
    encoder, id2label=dict(enumerate(names)), label2id={name: i for i, name in enumerate(names)}
)
collator = hf_d2v.D2VDataCollatorForClassification(model.config, tokenizer)
# Without `modules_to_save`, the new head would stay as it was initialised.
model = get_peft_model(model, LoraConfig(target_modules=["qkv", "out"], modules_to_save=["projector", "classifier"]))
arguments = TrainingArguments(output_dir, max_steps=int(steps), learning_rate=5e-4, remove_unused_columns=False)
Trainer(model, arguments, collator, rows).train()

model.save_pretrained(Path(output_dir, "adapter"))  # small; `PeftModel.from_pretrained` puts it back on the encoder
model.merge_and_unload().save_pretrained(output_dir)
tokenizer.save_pretrained(output_dir)
print(pipeline("text-classification", model=output_dir)(rows[0]["text"]))
