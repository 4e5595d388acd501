"""What an image model reads."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from PIL.Image import Image
from torch import Tensor
from transformers import PreTrainedModel

from ...data.images.augmentation import ImageAugmentation
from ...data.images.decoding import load_image
from ...data.inputs import Batch, Inputs
from ...data.processors import make_image_processor
from ...errors import BadInput, UserError
from ...models.configuration_vision import D2VVisionConfig
from ..pictures import SIDE, masked_png

BATCH_PATCHES = 2048  # in inference


class ImageInputs(Inputs):
    """An array is `[channels, side, side]`, with its colours scaled."""

    key = "pixel_values"
    role = "image"
    array_axes = 2
    can_mix = True

    def __init__(self, config: D2VVisionConfig, processor: Any = None) -> None:
        if config.num_channels not in (1, 3):
            raise UserError(f"num_channels is {config.num_channels}, but images are read as grey or RGB")
        processor = processor or make_image_processor(config.image_size)
        super().__init__(config, processor)
        mean, std = (processor.image_mean, processor.image_std) if processor.do_normalize else (0, 1)
        mean, std = (np.array(values, np.float32).reshape(-1, 1, 1) for values in (mean, std))
        self.scale = np.float32(processor.rescale_factor if processor.do_rescale else 1) / std
        self.shift = -mean / std

    def load(self, source: Any) -> np.ndarray:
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

    def normalise(self, image: Image) -> np.ndarray:
        planes = image.split() if self.config.num_channels == 3 else [image.convert("L")]
        pixels = np.array([np.asarray(plane) for plane in planes], np.float32)
        pixels *= self.scale[: len(planes)]
        pixels += self.shift[: len(planes)]
        return pixels

    def pad(self, arrays: Sequence[np.ndarray]) -> Batch:
        side = max(array.shape[-1] for array in arrays) or self.config.image_size
        blank = np.zeros((self.config.num_channels, side, side), np.float32)
        return {self.key: torch.from_numpy(np.stack([a if len(a) else blank for a in arrays], dtype=np.float32))}

    def count_tokens(self, batch: Batch) -> tuple[Tensor, int]:
        pixels = batch[self.key]
        patches = (pixels.shape[-1] // self.config.patch_size) ** 2
        return torch.full(pixels.shape[:1], patches, device=pixels.device), patches

    def load_augmented(self, source: Any, seed: int) -> np.ndarray:
        return ImageAugmentation()(source, self.config.image_size, self.normalise, np.random.default_rng(seed))

    def mix(
        self, first: np.ndarray, second: np.ndarray, rng: Generator, mixup_alpha: float, cutmix_alpha: float
    ) -> tuple[np.ndarray, float]:
        if mixup_alpha and not (cutmix_alpha and rng.random() < 0.5):
            share = rng.beta(mixup_alpha, mixup_alpha)
            return share * first + (1 - share) * second, share
        if not cutmix_alpha:
            return first, 1.0
        side, mix = first.shape[-1], first.copy()
        half = int(side * math.sqrt(1 - rng.beta(cutmix_alpha, cutmix_alpha))) // 2
        rows, columns = (slice(max(0, centre - half), centre + half) for centre in rng.integers(side, size=2))
        mix[:, rows, columns] = second[:, rows, columns]
        return mix, 1 - mix[:, rows, columns].size / mix.size

    def preview(self, values: Tensor, mask: np.ndarray) -> dict[str, Any]:
        grid = mask.reshape(-1, self.config.columns(len(mask)))
        return {"png": masked_png(values.permute(1, 2, 0).numpy(), grid, (SIDE, SIDE))}

    @property
    def numbers_in_batch(self) -> int:
        return BATCH_PATCHES * self.config.num_channels * self.config.patch_size**2

    def features(self, encoder: PreTrainedModel, batch: Batch) -> list[Tensor]:
        return list(encoder(**batch).pooler_output[:, None].float().cpu())
