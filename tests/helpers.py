import json
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from safetensors.torch import load_file

from hf_d2v import D2VAudioConfig

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="needs the shared data beside the checkout")

SMALL = {
    "hidden_size": 24,
    "num_hidden_layers": 3,
    "num_attention_heads": 3,
    "intermediate_size": 48,
    "average_top_k_layers": 2,
    "num_conv_pos_embeddings": 2,
    "conv_pos_kernel_size": 5,
    "num_conv_pos_embedding_groups": 4,
    "decoder_size": 24,
    "decoder_groups": 4,
}
NO_NOISE = dict.fromkeys(["hidden_dropout", "attention_dropout", "decoder_dropout", "layerdrop", "mask_noise_std"], 0.0)
V2 = {
    "drop_masked_tokens": True,
    "decoder_layers": 2,
    "num_views": 2,
    "use_alibi": True,
    "mask_type": "block",
    "mask_prob": 0.5,
    "mask_length": 5,
    "teacher_shares": ["frontend"],
}
KINDS = {
    "v1": {"conv_dim": [16] * 7},
    "v2": {"conv_dim": [16] * 7, **V2},
    "mel": {"num_mel_bins": 20, "conv_dim": [16, 16], "conv_kernel": [3, 4], "conv_stride": [1, 2], **V2},
}
each_kind = pytest.mark.parametrize("kind", KINDS)


def small_config(kind="v2", **overrides):
    return D2VAudioConfig(**(SMALL | NO_NOISE | KINDS[kind] | overrides))


def noise(*lengths, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return [torch.randn(length, generator=generator) for length in lengths]


def padded(clips, fill=0.0):
    pad = torch.nn.utils.rnn.pad_sequence
    return {
        "input_values": pad(clips, batch_first=True, padding_value=fill),
        "attention_mask": pad([torch.ones(len(clip), dtype=torch.long) for clip in clips], batch_first=True),
    }


def write_clip(path, seconds=1.0, rate=16_000, channels=1, seed=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    samples = np.random.default_rng(seed).uniform(-0.5, 0.5, (round(seconds * rate), channels))
    soundfile.write(path, samples, rate)
    return path


def read_log(folder):
    return [json.loads(line) for line in (folder / "log.jsonl").read_text().splitlines()]


def weights(folder):
    return load_file(folder / "model.safetensors")
