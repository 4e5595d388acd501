"""One of a run's examples with a mask drawn on it, for its report."""

import base64
import io
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from PIL import Image

from ..data.batching.examples import Examples
from ..models.configuration_audio import D2VAudioConfig
from ..models.spectrogram import log_mel

TINT, SIDE = np.array([235, 85, 20]), 256


def masked_example(sample: Examples, collator: Any) -> dict[str, Any]:
    """Its name, and a `png` in base64 or, for text, its `tokens` with whether each is masked."""
    inputs, quiet = sample.inputs, replace(sample, on_skip=lambda _: None)
    index = next((i for i in range(len(quiet)) if len(quiet[i][inputs.key])), 0)
    batch, config, name = collator([quiet[index]]), inputs.config, sample.corpus.items[index].name
    values, mask = batch[inputs.key][0], batch["bool_masked_pos"][0].numpy()
    if config.modality == "text":
        tokens = [inputs.processor.decode([token]) for token in values.tolist()]
        return {"name": name, "tokens": list(zip(tokens, mask.tolist(), strict=True))}

    grid = mask.reshape(-1, config.columns(len(mask)))
    if config.modality == "vision":
        picture, size = values.permute(1, 2, 0).numpy(), (SIDE, SIDE)
    else:
        plain = D2VAudioConfig(
            sampling_rate=config.sampling_rate, num_mel_bins=64, mel_window_length=0, mel_hop_length=0
        )
        mel = log_mel(plain, values[None], torch.tensor([len(values)]))[0][0]
        picture, grid, size = -mel.T.flip(0)[..., None].numpy(), grid.T[::-1], (3 * SIDE, SIDE * 2 // 3)
    levels = (picture - picture.min()) * 255 / max(np.ptp(picture), 1e-6) * np.ones(3)
    pixels = np.asarray(Image.fromarray(levels.astype(np.uint8)).resize(size))
    hidden = np.asarray(Image.fromarray(grid.astype(np.uint8)).resize(size, Image.Resampling.NEAREST))[..., None]
    file = io.BytesIO()
    Image.fromarray(np.where(hidden, (pixels + TINT) // 2, pixels).astype(np.uint8)).save(file, "PNG")
    return {"name": name, "png": base64.b64encode(file.getvalue()).decode()}
