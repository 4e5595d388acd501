"""Examples to padded batches, for `Trainer` and for our own loop.

An example has its input ready (`input_values` at the model's rate, `pixel_values`, `input_ids`) or raw (`audio`,
`image`, `text` and perhaps `text_pair`). If it has a `seed`, its crop and masks depend on that alone; otherwise the
seed comes from torch's generator.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ...errors import UserError
from ...modalities import inputs_for
from ...models.classification import IGNORED, SINGLE
from ...models.configuration import D2VConfig
from ...models.configuration_audio import D2VAudioConfig
from ...models.masking import draw_masks, draw_seeds, pretraining_masker
from ..inputs import Example, Inputs
from ..labels.label_set import LabelSet
from ..text.vocabulary import Alphabet
from .examples import empty_example

_KEPT = "Trainer keeps {} only with remove_unused_columns=False"


def _unpack(
    items: list[Any], inputs: Inputs, load: Callable[[Any, int], np.ndarray] | None = None
) -> tuple[list[Example], list[np.ndarray], list[int]]:
    """The examples, their arrays and their seeds. An item may be a ready-made list of examples."""
    examples = [example for item in items for example in (item if isinstance(item, list) else [item])]
    examples = examples or [empty_example(inputs.key)]
    seeds = [example["seed"] if "seed" in example else draw_seeds(1)[0] for example in examples]

    def array(example: Example, seed: int) -> np.ndarray:
        if inputs.key in example:
            return inputs.ready_input(example)
        if inputs.role not in example:
            raise UserError(f"examples need {inputs.key} or {inputs.role}; {_KEPT.format(inputs.role)}")
        source = inputs.raw_input(example)
        return load(source, seed) if load else inputs.load(source)

    return examples, list(map(array, examples, seeds)), seeds


class D2VDataCollatorForPreTraining:
    """Pads examples and draws their masks. Clips are cropped to `max_seconds`; raw images are cropped and flipped.

    `processor` is the tokenizer for raw text, or an image processor whose colour scaling is to be used.
    """

    def __init__(self, config: D2VConfig, max_seconds: float | None = 20.0, processor: Any = None) -> None:
        self.config, self.max_seconds, self.inputs = config, max_seconds, inputs_for(config, processor)

    def __call__(self, items: list[Any]) -> dict[str, Tensor]:
        config = self.config
        _, arrays, seeds = _unpack(items, self.inputs, self.inputs.load_augmented)
        used = [i for i, array in enumerate(arrays) if len(array)] or [0]
        arrays, seeds = [arrays[i] for i in used], [seeds[i] for i in used]
        if self.max_seconds:
            arrays = [
                self.inputs.crop(array, self.max_seconds, seed) for array, seed in zip(arrays, seeds, strict=True)
            ]
        batch = self.inputs.pad(arrays)
        sizes, width = self.inputs.count_tokens(batch)
        mask = draw_masks(pretraining_masker(config), sizes.tolist() if len(arrays[0]) else [0], width, seeds)
        batch |= self.inputs.pretraining_arguments(batch, mask, seeds)
        # `Trainer` counts the labels other than -100 over all micro-batches and processes of a step.
        return batch | {"bool_masked_pos": mask, "labels": torch.where(mask, 0, IGNORED)}


class D2VDataCollatorForCTC:
    """Pads audio and labels. An example has `text`, or `labels` that are already ids."""

    def __init__(self, processor: Any) -> None:
        extractor = processor.feature_extractor
        self.inputs = inputs_for(
            D2VAudioConfig(sampling_rate=extractor.sampling_rate, do_normalize=extractor.do_normalize)
        )
        self.alphabet = Alphabet(processor.tokenizer)

    def __call__(self, items: list[Any]) -> dict[str, Tensor]:
        examples, clips, seeds = _unpack(items, self.inputs)
        if not all("labels" in example or "text" in example for example in examples):
            raise UserError(f"examples need labels or text; {_KEPT.format('text')}")
        labels = [e["labels"] if "labels" in e else self.alphabet.encode(e["text"]) for e in examples]
        rows = [torch.as_tensor(row if len(row) else [IGNORED], dtype=torch.long) for row in labels]
        return self.inputs.pad(clips) | {
            "labels": pad_sequence(rows, batch_first=True, padding_value=IGNORED),
            "mask_seeds": torch.tensor(seeds),
            # `Trainer` counts these in place of `labels`, which makes the loss of a step a mean over utterances.
            "shift_labels": torch.tensor([0 if len(clip) else IGNORED for clip in clips]),
        }


class D2VDataCollatorForClassification:
    """Pads inputs and stacks their `label` or `labels`: names or ids of the config's classes, or vectors.

    `processor` is the tokenizer for raw text, or the image processor for raw images.
    """

    def __init__(self, config: D2VConfig, processor: Any = None) -> None:
        self.inputs, self.labels = inputs_for(config, processor), LabelSet.of(config)

    def __call__(self, items: list[Any]) -> dict[str, Tensor]:
        examples, arrays, seeds = _unpack(items, self.inputs)
        batch = self.inputs.pad(arrays) | self.inputs.finetuning_arguments(seeds)
        if not any("label" in example or "labels" in example for example in examples):
            return batch
        cells = [example.get("label", example.get("labels")) for example in examples]
        targets = [None if cell is None else self.labels.target(cell) for cell in cells]
        vectors = self.labels.problem != SINGLE or any(isinstance(target, np.ndarray) for target in targets)
        ignored = np.full(len(self.labels.names), IGNORED, np.float32) if vectors else IGNORED
        return batch | {"labels": torch.from_numpy(np.array([ignored if t is None else t for t in targets]))}
