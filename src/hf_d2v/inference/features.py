"""What an encoder makes of each example, for embeddings and for the probe."""

from typing import Any

from torch import Tensor


def features(encoder: Any, batch: dict[str, Tensor]) -> list[Tensor]:
    """`[frames, width]` for a clip, and the mean token as `[1, width]` for an image or a text."""
    if encoder.config.modality == "vision":
        return list(encoder(**batch).pooler_output[:, None].float().cpu())
    tokens = encoder(**batch, skip_padding=True).last_hidden_state.float()
    lengths = batch["attention_mask"].sum(1).tolist()
    if encoder.config.modality == "text":
        return [row[:length].mean(0, keepdim=True) for row, length in zip(tokens.cpu(), lengths, strict=True)]
    return [row[: encoder.config.num_frames(n)] for row, n in zip(encoder.frames(tokens).cpu(), lengths, strict=True)]
