"""Examples to padded batches, for `Trainer` and for our own loop.

An example has `input_values` (mono samples at the model's rate) or `audio` (anything `load_audio` takes). If it has a
`seed`, its crop and masks depend on that alone; otherwise the seed comes from torch's generator.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ..errors import UserError
from ..models.configuration import D2VAudioConfig
from ..models.masking import draw_masks, draw_seeds, pretraining_masker
from .audio import load_audio
from .examples import empty_example
from .vocabulary import Alphabet


def pad_audio(clips: Sequence[np.ndarray]) -> dict[str, Tensor]:
    """Each clip standardised as the saved feature extractor does it, at a fraction of its cost."""
    width = max(1, *map(len, clips))
    if len(set(map(len, clips))) > 1:
        # Kernels are built for each new shape, so keep to eight widths an octave.
        width += -width % (1 << max(0, width.bit_length() - 4))
    values = np.zeros((len(clips), width), np.float32)
    mask = np.zeros(values.shape, bool)
    for row, clip in enumerate(clips):
        if len(clip):
            values[row, : len(clip)] = (clip - clip.mean()) / np.sqrt(clip.var() + 1e-7)
            mask[row, : len(clip)] = True
    return {"input_values": torch.from_numpy(values), "attention_mask": torch.from_numpy(mask)}


def _unpack(items: list[Any], sampling_rate: int) -> tuple[list[Any], list[np.ndarray], list[int]]:
    """The examples, their samples and their seeds. An item may be a ready-made list of examples."""
    examples = [e for item in items for e in (item if isinstance(item, list) else [item])] or [empty_example()]
    if not all("input_values" in example or "audio" in example for example in examples):
        raise UserError(
            "examples need input_values or audio; Trainer keeps audio only with remove_unused_columns=False"
        )
    clips = [
        load_audio(np.asarray(e["input_values"]) if "input_values" in e else e["audio"], sampling_rate)
        for e in examples
    ]
    return examples, clips, [e["seed"] if "seed" in e else draw_seeds(1)[0] for e in examples]


@dataclass
class D2VDataCollatorForPreTraining:
    """Crops clips to `max_seconds` at random, pads them and draws their masks."""

    config: D2VAudioConfig
    max_seconds: float = 20.0

    def __call__(self, items: list[Any]) -> dict[str, Tensor]:
        _, clips, seeds = _unpack(items, self.config.sampling_rate)
        limit = round(self.max_seconds * self.config.sampling_rate)
        clips = [clip[seed % max(1, len(clip) - limit + 1) :][:limit] for clip, seed in zip(clips, seeds, strict=True)]
        frames = [self.config.num_frames(len(clip)) for clip in clips]
        batch = pad_audio(clips)
        width = self.config.num_frames(batch["input_values"].shape[1])
        mask = draw_masks(pretraining_masker(self.config), frames, width, seeds)
        # `Trainer` counts the labels other than -100 over all micro-batches and processes of a step.
        return batch | {"bool_masked_pos": mask, "labels": torch.where(mask, 0, -100)}


class D2VDataCollatorForCTC:
    """Pads audio and labels. An example has `text`, or `labels` that are already ids."""

    def __init__(self, processor: Any) -> None:
        self.sampling_rate = processor.feature_extractor.sampling_rate
        self.alphabet = Alphabet(processor.tokenizer)

    def __call__(self, items: list[Any]) -> dict[str, Tensor]:
        examples, clips, seeds = _unpack(items, self.sampling_rate)
        if not all("labels" in example or "text" in example for example in examples):
            raise UserError("examples need labels or text; Trainer keeps text only with remove_unused_columns=False")
        labels = [e["labels"] if "labels" in e else self.alphabet.encode(e["text"]) for e in examples]
        rows = [torch.as_tensor(row if len(row) else [-100], dtype=torch.long) for row in labels]
        return pad_audio(clips) | {
            "labels": pad_sequence(rows, batch_first=True, padding_value=-100),
            "mask_seeds": torch.tensor(seeds),
            # `Trainer` counts these in place of `labels`, which makes the loss of a step a mean over utterances.
            "shift_labels": torch.tensor([0 if len(clip) else -100 for clip in clips]),
        }
