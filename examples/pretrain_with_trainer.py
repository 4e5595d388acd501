"""Pretrains with a plain `Trainer`. The teacher follows the optimizer by itself.

python examples/pretrain_with_trainer.py recordings/ runs/encoder 1000
"""

import sys
from pathlib import Path

from transformers import Trainer, TrainingArguments, Wav2Vec2FeatureExtractor

import hf_d2v

recordings, output_dir, steps = sys.argv[1:]
config = hf_d2v.recipe_config("speech-v2-tiny")
arguments = TrainingArguments(
    output_dir,
    max_steps=int(steps),
    learning_rate=1e-3,
    warmup_steps=0.1,
    remove_unused_columns=False,  # the collator needs the `audio` column, which it decodes
)
trainer = Trainer(
    hf_d2v.D2VAudioForPreTraining(config),
    arguments,
    data_collator=hf_d2v.D2VDataCollatorForPreTraining(config),
    train_dataset=[{"audio": path} for path in sorted(Path(recordings).rglob("*.wav"))],
    processing_class=Wav2Vec2FeatureExtractor(return_attention_mask=True),
)
trainer.train()
trainer.save_model()
