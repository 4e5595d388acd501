"""Puts an attention decoder on a pretrained encoder with a plain `Trainer`, on a folder with a metadata.csv.

python examples/finetune_speller_with_trainer.py runs/encoder transcribed/ runs/recogniser 1000
"""

import sys

from transformers import AutoConfig, Trainer, TrainingArguments

import hf_d2v

encoder, folder, output_dir, steps = sys.argv[1:]
corpus = hf_d2v.load_corpus(folder, transcribed=True)
rows = [{"audio": corpus.input(clip), "text": clip.text} for clip in corpus.items]

processor = hf_d2v.build_processor(row["text"] for row in rows)
fields = AutoConfig.from_pretrained(encoder).to_dict()
del fields["model_type"]
config = hf_d2v.D2VAudioSeq2SeqConfig(**fields | {"vocab_size": len(processor.tokenizer), "ctc_weight": 0.3})
trainer = Trainer(
    hf_d2v.D2VAudioForSpeechSeq2Seq.from_pretrained(encoder, config=config),
    TrainingArguments(output_dir, max_steps=int(steps), learning_rate=1e-3, remove_unused_columns=False),
    data_collator=hf_d2v.D2VDataCollatorForCTC(processor),
    train_dataset=rows,
    processing_class=processor,
)
trainer.train()
trainer.save_model()
print(hf_d2v.Predictor(output_dir)(rows[0]["audio"])["text"])
