import csv
import io
import json
import tarfile
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest
import soundfile
import torch
from safetensors.torch import load_file

from hf_d2v import D2VAudioConfig, recipe_config
from hf_d2v.models.registry import config_class, model_classes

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


_SHRUNK = {name: value for name, value in SMALL.items() if "conv" not in name} | NO_NOISE | {"drop_path_rate": 0}
_IMAGE, _TEXT = {"image_size": 24, "patch_size": 4}, {"vocab_size": 50, "max_position_embeddings": 34}
# Recipes, and what makes each small enough for a test.
FAMILIES = {
    "speech-v1-base": {**SMALL, "conv_dim": [16] * 7},
    "sound-v2-tiny": {"num_mel_bins": 32, "patch_size": 8},
    "vision-v1-base": {**_IMAGE, "mask_length": 4, "layer_scale_init_value": 0.5},
    "vision-v2-tiny": _IMAGE,
    "text-v1-base": {**_TEXT, "mask_prob": 0.4, "projection_sizes": [48]},
    "text-v2-tiny": _TEXT,
}
CRNN = {"tag-crnn": {"num_mel_bins": 20, "conv_dim": [4, 4, 8, 8], "num_hidden_layers": 2}}
each_family = pytest.mark.parametrize("family", FAMILIES)
each_encoder = pytest.mark.parametrize("family", FAMILIES | CRNN)


def shrunk(family):
    fields = _SHRUNK | (FAMILIES | CRNN)[family]
    has_decoder = "-v2-" in family
    return {
        name: value for name, value in fields.items() if has_decoder or name not in ("decoder_size", "decoder_groups")
    }


def small_model(family, head, **fields):
    """With every weight at random, so that none can be mixed up with another."""
    config = recipe_config(family, **shrunk(family))
    config = config_class(config.modality, head)(
        **config.to_diff_dict()
        | {"model_type": config_class(config.modality, head).model_type}
        | fields
        | ({"id2label": None} if "num_labels" in fields else {})
    )
    model = model_classes(config)[head](config)
    with torch.no_grad():
        for weight in model.parameters():
            weight.add_(0.1 * torch.randn_like(weight))
    return model.eval()


def examples(config, count=4):
    """Of unequal lengths, where the modality has lengths."""
    rng = np.random.default_rng(0)
    if config.modality == "vision":
        return [{"pixel_values": rng.standard_normal((3, 24, 24), np.float32), "seed": i} for i in range(count)]
    if config.modality == "text":
        return [{"input_ids": rng.integers(4, 49, 31 - 5 * (i % 5)), "seed": i} for i in range(count)]
    return [{"input_values": rng.standard_normal(12_345 - 2000 * (i % 5), np.float32), "seed": i} for i in range(count)]


def loss_and_gradients(model, batch):
    """The loss, then the gradient of each of the encoder's weights."""
    model.zero_grad()
    torch.manual_seed(0)
    loss = model(**batch).loss
    loss.backward()
    return [loss, *(weight.grad for weight in model.d2v.parameters())]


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


TONES = {"low": 300, "middle": 1200, "high": 4000}


def tones(names, seconds=1, seed=0):
    time = np.arange(round(seconds * 16_000)) / 16_000
    hiss = np.random.default_rng(seed).normal(0, 0.003, len(time))
    return (hiss + sum(0.2 * np.sin(2 * np.pi * TONES[name] * time) for name in names)).astype(np.float32)


def read_log(folder):
    return [json.loads(line) for line in (folder / "log.jsonl").read_text().splitlines()]


def weights(folder):
    return load_file(folder / "model.safetensors")


def write_shards(clips, folder, count=3, kind="parquet"):
    """A folder of WAV files with its metadata.csv, as Parquet or WebDataset shards."""
    folder.mkdir(parents=True)
    rows = list(csv.DictReader((clips / "metadata.csv").read_text().splitlines()))
    for shard in range(count):
        own = [(row["file_name"], (clips / row["file_name"]).read_bytes(), row) for row in rows[shard::count]]
        if kind == "parquet":
            table = [{"audio": {"bytes": sound, "path": name}, "text": row["text"]} for name, sound, row in own]
            pyarrow.parquet.write_table(pyarrow.Table.from_pylist(table), folder / f"train-{shard}.parquet")
            continue
        with tarfile.open(folder / f"train-{shard}.tar", "w") as archive:
            for name, sound, row in own:
                notes = json.dumps({"speaker": row["speaker"]}).encode()
                for suffix, content in {".wav": sound, ".txt": row["text"].encode(), ".json": notes}.items():
                    member = tarfile.TarInfo(name.replace(".wav", suffix))
                    member.size = len(content)
                    archive.addfile(member, io.BytesIO(content))
    return folder
