"""The random view of an image that training sees."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageEnhance, ImageOps

from .decoding import load_image

LUMINANCE = np.array([0.299, 0.587, 0.114])
GREY = (124, 116, 104)  # ImageNet's mean, for what a rotation uncovers
Operation = Callable[[Image.Image, float], Image.Image]  # the strength is from -1 to 1


@dataclass(frozen=True)
class ImageAugmentation:
    """The defaults are those of 2.0 pretraining."""

    min_crop_area: float = 0.2
    horizontal_flip: bool = True
    color_jitter: float = 0.0
    rand_augment: float = 0.0
    random_erasing: float = 0.0

    def __call__(self, source: Any, side: int, normalise: Callable[[Any], np.ndarray], rng: Generator) -> np.ndarray:
        image = load_image(source, min_side=math.ceil(side / math.sqrt(0.75 * self.min_crop_area)))
        image = image.resize((side, side), Image.Resampling.BICUBIC, _crop_box(*image.size, self.min_crop_area, rng))
        if self.horizontal_flip and rng.random() < 0.5:
            image = ImageOps.mirror(image)
        if self.color_jitter:
            image = _jitter(image, *rng.uniform(1 - self.color_jitter, 1 + self.color_jitter, 3))
        for _ in range(rng.binomial(2, 0.5) if self.rand_augment else 0):
            strength = min(1, max(0, rng.normal(self.rand_augment, 0.5) / 10)) * (1 if rng.random() < 0.5 else -1)
            image = OPERATIONS[rng.integers(len(OPERATIONS))](image, strength)
        pixels = normalise(image)
        if rng.random() < self.random_erasing and (box := _box(side, side, (0.02, 1 / 3), 0.3, rng)):
            erased = pixels[:, box[1] : box[3], box[0] : box[2]]
            erased[:] = rng.standard_normal(erased.shape, np.float32)
        return pixels


def _box(width: int, height: int, area: tuple[float, float], ratio: float, rng: Generator) -> Any:
    """A random rectangle with that share of the area and sides within that ratio, or None if ten do not fit."""
    for _ in range(10):
        pixels, shape = width * height * rng.uniform(*area), ratio ** rng.uniform(-1, 1)
        across, down = round(math.sqrt(pixels * shape)), round(math.sqrt(pixels / shape))
        if 0 < across <= width and 0 < down <= height:
            left, top = int(rng.integers(width - across + 1)), int(rng.integers(height - down + 1))
            return left, top, left + across, top + down
    return None


def _crop_box(width: int, height: int, min_area: float, rng: Generator) -> Any:
    across, down = min(width, height * 4 / 3), min(height, width * 4 / 3)
    centre = (width - across) / 2, (height - down) / 2, (width + across) / 2, (height + down) / 2
    return _box(width, height, (min_area, 1), 0.75, rng) or centre


def _jitter(image: Image.Image, brightness: float, contrast: float, saturation: float) -> Image.Image:
    """All three are linear in the pixels, so one matrix applies them in one pass."""
    grey = LUMINANCE @ np.array(image.resize((1, 1), Image.Resampling.BOX, reducing_gap=1).getpixel((0, 0)))
    mix = brightness * contrast * (saturation * np.eye(3) + (1 - saturation) * LUMINANCE)
    return image.convert("RGB", tuple(np.c_[mix, [brightness * (1 - contrast) * grey] * 3].flatten().tolist()))


def _enhance(kind: Any) -> Operation:
    return lambda image, strength: kind(image).enhance(1 + 0.9 * strength)


def _affine(entry: int, max_value: float) -> Operation:
    """Shears or shifts, by the entry of the matrix that it changes."""

    def apply(image: Image.Image, strength: float) -> Image.Image:
        matrix = [1.0, 0, 0, 0, 1, 0]
        matrix[entry] = max_value * strength * (image.width if entry % 3 == 2 else 1)
        return image.transform(image.size, Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR, fillcolor=GREY)

    return apply


# RandAugment, in the form where every operation grows with the magnitude. Each of two draws applies with chance 1/2.
OPERATIONS: list[Operation] = [
    lambda image, _: ImageOps.autocontrast(image),
    lambda image, _: ImageOps.equalize(image),
    lambda image, _: ImageOps.invert(image),
    lambda image, strength: image.rotate(30 * strength, Image.Resampling.BILINEAR, fillcolor=GREY),
    lambda image, strength: ImageOps.posterize(image, max(1, 4 - int(4 * abs(strength)))),
    lambda image, strength: ImageOps.solarize(image, 256 - int(256 * abs(strength))),
    lambda image, strength: image.point([x + int(110 * abs(strength)) * (x < 128) for x in range(256)] * 3),
    *map(_enhance, [ImageEnhance.Color, ImageEnhance.Contrast, ImageEnhance.Brightness, ImageEnhance.Sharpness]),
    *(_affine(1, 0.3), _affine(3, 0.3), _affine(2, 0.45), _affine(5, 0.45)),
]
