"""What an encoder makes of each example, for embeddings and for the probe."""

from typing import Any

from torch import Tensor


def features(encoder: Any, batch: dict[str, Tensor]) -> list[Tensor]:
    """`[frames, width]` for a clip, and the mean token as `[1, width]` for an image or a text."""
    output, modality = encoder(**batch), encoder.config.modality
    if modality == "vision":
        return list(output.pooler_output[:, None].float().cpu())
    tokens, lengths = output.last_hidden_state.float(), batch["attention_mask"].sum(1).tolist()
    if modality == "text":
        return [row[:length].mean(0, keepdim=True) for row, length in zip(tokens.cpu(), lengths, strict=True)]
    return [row[: encoder.config.num_frames(n)] for row, n in zip(encoder.frames(tokens).cpu(), lengths, strict=True)]
