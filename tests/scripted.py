"""A recogniser that hears exactly what a test says: each frame of its recordings holds a label in place of sound."""

from itertools import count

import numpy as np
import soundfile
import torch
from helpers import small_config
from transformers.modeling_outputs import CausalLMOutput

import hf_d2v
from hf_d2v_cli.main import main

HOP, LEVELS = 320, 2**14
LETTER_SECONDS = 0.06  # a character's frame, and two blank ones


class Scripted:
    """Saves a model with the characters of `alphabet` in `folder`, and makes every CTC model read such recordings."""

    def __init__(self, monkeypatch, folder, alphabet, **rules):
        self.folder, self.names = folder, count()
        processor = hf_d2v.build_processor([alphabet], do_normalize=False, **rules)
        self.tokenizer = processor.tokenizer
        processor.save_pretrained(folder)
        config = small_config(vocab_size=len(self.tokenizer), num_hidden_layers=2, do_normalize=False)
        hf_d2v.D2VAudioForCTC(config).save_pretrained(folder)
        self.frames_heard = 0

        def forward(model, input_values, **_):
            labels = (input_values[:, ::HOP] * LEVELS).round().long()
            self.frames_heard += labels.numel()
            return CausalLMOutput(logits=15.0 * torch.nn.functional.one_hot(labels, len(self.tokenizer)))

        monkeypatch.setattr(hf_d2v.D2VAudioForCTC, "forward", forward)

    def samples(self, text):
        labels = np.zeros((len(text) + 1, 3))
        labels[:-1, 0] = self.tokenizer(text).input_ids
        return np.repeat(labels / LEVELS, HOP).astype(np.float32)

    def recording(self, text, name=None):
        path = self.folder.parent / (name or f"{next(self.names)}.wav")
        with path.open("wb") as file:
            soundfile.write(file, self.samples(text), 16_000, "FLOAT", format="WAV")
        return path


def run(capture, *words):
    """The exit status, stdout and stderr of a command. `capture` is pytest's `capsys` or `capfd`."""
    capture.readouterr()
    try:
        main(list(map(str, words)))
    except SystemExit as stop:
        return stop.code, *capture.readouterr()
    return 0, *capture.readouterr()
