"""What a model of each modality reads: one example as an array, and a list of those as a batch.

Each gives what its saved `processor` would, at a fraction of the cost. An empty array is an example with no loss.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..errors import BadInput, UserError
from ..models.padding import rounded_up
from .audio.waveforms import load_audio, standardise
from .processors import make_feature_extractor, make_image_processor
from .text.packing import check_length, shortened


class Inputs:
    key: str  # of the array, in an example and in `forward`
    role: str  # of the raw input, in an example and in a table

    def __init__(self, config: Any, processor: Any = None) -> None:
        self.config, self.processor = config, processor

    def load(self, source: Any) -> np.ndarray:
        """The plain view, for evaluation."""
        raise NotImplementedError

    def pad(self, arrays: Sequence[np.ndarray]) -> dict[str, Tensor]:
        raise NotImplementedError

    def count_tokens(self, batch: dict[str, Tensor]) -> tuple[Tensor, int]:
        """How many tokens each row of a batch has, and how many with the padding."""
        return batch["attention_mask"].sum(1), batch["attention_mask"].shape[1]


def _padded(arrays: Sequence[np.ndarray], fill: float, dtype: Any, limit: int | None = None) -> tuple[Tensor, Tensor]:
    width = max(1, *map(len, arrays))
    if len(set(map(len, arrays))) > 1:
        width = min(rounded_up(width), max(width, limit or 2 * width))
    values = np.full((len(arrays), width), fill, dtype)
    for row, array in zip(values, arrays, strict=True):
        row[: len(array)] = array
    return torch.from_numpy(values), torch.arange(width) < torch.tensor([len(array) for array in arrays])[:, None]


def pad_audio(clips: Sequence[np.ndarray], normalise: bool = True) -> dict[str, Tensor]:
    values, mask = _padded([standardise(clip) for clip in clips] if normalise else clips, 0, np.float32)
    return {"input_values": values, "attention_mask": mask}


class AudioInputs(Inputs):
    key, role = "input_values", "audio"

    def __init__(self, config: Any, processor: Any = None) -> None:
        super().__init__(config, processor or make_feature_extractor(config.sampling_rate, config.do_normalize))

    def load(self, source: Any) -> np.ndarray:
        return load_audio(source, self.config.sampling_rate)

    def pad(self, arrays: Sequence[np.ndarray]) -> dict[str, Tensor]:
        return pad_audio(arrays, self.config.do_normalize)

    def count_tokens(self, batch: dict[str, Tensor]) -> tuple[Tensor, int]:
        own, padded = (self.config.columns() * self.config.num_frames(n) for n in super().count_tokens(batch))
        return own, padded


class ImageInputs(Inputs):
    key, role = "pixel_values", "image"

    def __init__(self, config: Any, processor: Any = None) -> None:
        if config.num_channels not in (1, 3):
            raise UserError(f"num_channels is {config.num_channels}, but images are read as grey or RGB")
        super().__init__(config, processor := processor or make_image_processor(config.image_size))
        mean, std = (processor.image_mean, processor.image_std) if processor.do_normalize else (0, 1)
        mean, std = (np.array(values, np.float32).reshape(-1, 1, 1) for values in (mean, std))
        self.scale, self.shift = np.float32(processor.rescale_factor if processor.do_rescale else 1) / std, -mean / std

    def load(self, source: Any) -> np.ndarray:
        from .images.decoding import load_image

        image, processor, size = load_image(source), self.processor, self.processor.size
        width, height = image.size
        if processor.do_resize and (edge := size.get("shortest_edge")):
            if max(image.size) > 200 * min(image.size):
                raise BadInput("it is more than 200 times as long as it is wide")
            width, height = (int(edge * side / min(image.size)) for side in image.size)
        elif processor.do_resize:
            width, height = size["width"], size["height"]
        image = image.resize((width, height), processor.resample)
        if processor.do_center_crop:
            across, down = processor.crop_size["width"], processor.crop_size["height"]
            left, top = (width - across) // 2, (height - down) // 2
            image = image.crop((left, top, left + across, top + down))
        return self.normalise(image)

    def normalise(self, image: Any) -> np.ndarray:
        planes = image.split() if self.config.num_channels == 3 else [image.convert("L")]
        pixels = np.array([np.asarray(plane) for plane in planes], np.float32)
        pixels *= self.scale[: len(planes)]
        pixels += self.shift[: len(planes)]
        return pixels

    def pad(self, arrays: Sequence[np.ndarray]) -> dict[str, Tensor]:
        side = max(array.shape[-1] for array in arrays) or self.config.image_size
        blank = np.zeros((self.config.num_channels, side, side), np.float32)
        return {self.key: torch.from_numpy(np.stack([a if len(a) else blank for a in arrays], dtype=np.float32))}

    def count_tokens(self, batch: dict[str, Tensor]) -> tuple[Tensor, int]:
        pixels = batch[self.key]
        patches = (pixels.shape[-1] // self.config.patch_size) ** 2
        return torch.full(pixels.shape[:1], patches, device=pixels.device), patches


class TextInputs(Inputs):
    """An array holds ids or, where tokenizer and model both tell the texts of a pair apart, rows of id and type."""

    key, role = "input_ids", "text"

    def load(self, source: Any) -> np.ndarray:
        return self.encode([source])[0][0]

    def encode(self, sources: Sequence[Any]) -> tuple[list[np.ndarray], list[int]]:
        """Texts or pairs of texts, and the positions of those that had to be cut."""
        if self.processor is None:
            raise UserError("text needs a tokenizer; pass it as `processor`, or give examples with input_ids")
        limit = min(self.processor.model_max_length, self.config.max_tokens)

        def trimmed(text: str) -> str:
            return shortened(check_length(text.strip()), self.processor, limit)

        texts = [trimmed(source) if isinstance(source, str) else tuple(map(trimmed, source)) for source in sources]
        encoded = self.processor(texts, truncation=True, max_length=limit, return_attention_mask=False)
        rows = encoded["input_ids"]
        if "token_type_ids" in encoded and (self.config.type_vocab_size or 0) > 1:
            rows = [np.stack(pair, 1) for pair in zip(rows, encoded["token_type_ids"], strict=True)]
        full = [i for i, row in enumerate(rows) if len(row) == limit]
        whole = self.processor([texts[i] for i in full], verbose=False)["input_ids"] if full else []
        return [np.array(row, np.int32) for row in rows], [
            i for i, ids in zip(full, whole, strict=True) if len(ids) > limit
        ]

    def pad(self, arrays: Sequence[np.ndarray]) -> dict[str, Tensor]:
        config = self.config
        ids, mask = _padded(
            [a[:, 0] if a.ndim > 1 else a for a in arrays], config.pad_token_id, np.int64, config.max_tokens
        )
        batch = {self.key: ids, "attention_mask": mask}
        if any(array.ndim > 1 for array in arrays):
            types = [a[:, 1] if a.ndim > 1 else 0 * a for a in arrays]
            batch["token_type_ids"] = _padded(types, 0, np.int64, config.max_tokens)[0]
        return batch


def inputs_for(config: Any, processor: Any = None) -> Any:
    return {"audio": AudioInputs, "vision": ImageInputs, "text": TextInputs}[config.modality](config, processor)
