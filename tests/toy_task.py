"""A new task, whole in one file: tell whether an unlabelled image has been inverted."""

import numpy as np
import torch

from hf_d2v import D2VVisionForImageClassification
from hf_d2v.recipes.settings import SCHEMAS, Finetune, Vision
from hf_d2v.tasks.commands import TASKS
from hf_d2v.training.run_data import RunData
from hf_d2v.training.run_sources import RunSources
from hf_d2v.training.splitting import train_and_validation
from hf_d2v.training.task import Scores, Task


class InversionSettings(Finetune, Vision):
    """The settings of learning to notice inverted images."""


class InversionTask(Task):
    title = "Learning to notice inversion"
    evaluates = True
    keeps_best = True

    def __init__(self, run, data, eval_data):
        self.run = run
        sources = RunSources(run, data, eval_data)
        corpora = train_and_validation(run, sources.corpora())
        corpora, inputs = run.modality.prepare_labelled(run.setup, corpora, new_head=True)
        self.data = RunData(sources, corpora, inputs)
        self.processor = inputs.processor
        self.evaluated = self.data.validation

    def collator(self, examples):
        labels = torch.tensor([example["seed"] % 2 for example in examples])
        pixels = self.data.inputs.pad([example["pixel_values"] for example in examples])["pixel_values"]
        return {"pixel_values": torch.where(labels[:, None, None, None] == 1, -pixels, pixels), "labels": labels}

    def build_model(self):
        if self.run.folder.checkpoint:
            return D2VVisionForImageClassification.from_pretrained(self.run.folder.checkpoint)
        return D2VVisionForImageClassification(self.run.config)

    def read_outputs(self, output, batch):
        return (output.logits.argmax(1) == batch["labels"]).tolist()

    def score(self, model, step, results):
        accuracy = float(np.mean(results))
        return Scores({"eval_accuracy": accuracy}, rank=-accuracy)


def register(monkeypatch):
    monkeypatch.setitem(TASKS, "inversion", (__name__, "InversionTask"))
    monkeypatch.setitem(SCHEMAS, ("vision", "inversion"), InversionSettings)
