"""Pretraining on Accelerate, and fine-tuning on `Trainer`."""
