"""Draws a mask over a picture, for a run's report."""

import base64
import io

import numpy as np
from PIL import Image

TINT = np.array([235, 85, 20])
SIDE = 256  # pixels


def masked_png(picture: np.ndarray, mask: np.ndarray, size: tuple[int, int]) -> str:
    """A PNG of that width and height in base64. `picture` is `[height, width, 1 or 3]`; `mask` is a grid over it."""
    levels = (picture - picture.min()) * 255 / max(np.ptp(picture), 1e-6) * np.ones(3)
    pixels = np.asarray(Image.fromarray(levels.astype(np.uint8)).resize(size))
    hidden = np.asarray(Image.fromarray(mask.astype(np.uint8)).resize(size, Image.Resampling.NEAREST))
    tinted = np.where(hidden[..., None], (pixels + TINT) // 2, pixels)
    file = io.BytesIO()
    Image.fromarray(tinted.astype(np.uint8)).save(file, "PNG")
    return base64.b64encode(file.getvalue()).decode()
