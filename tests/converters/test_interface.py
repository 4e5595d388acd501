"""A new architecture needs one file and one line, and a converter's bug is not blamed on the user's file."""

import json
import subprocess
import sys

import pytest
import torch
from converters.toy_architecture import ToyConverter
from safetensors.torch import save_file
from transformers import AutoModel

import hf_d2v
from hf_d2v.converters import registry
from hf_d2v_cli.main import main


def toy_tensors():
    shapes = {"stem.0.norm": [8], "stem_norm": [8], "widen": [16, 8], "position.0": [16, 8, 19], "norm": [16]}
    for block in range(2):
        shapes |= {f"stack.{block}.{name}": [16, 16] for name in ("query", "key", "value", "mix", "up", "down")}
        shapes |= {f"stack.{block}.{name}": [16] for name in ("first_norm", "second_norm")}
    tensors = {"stem.0.conv.weight": torch.randn(8, 1, 400)}
    for name, shape in shapes.items():
        tensors |= {f"{name}.weight": torch.randn(shape), f"{name}.bias": torch.randn(shape[0])}
    return tensors


@pytest.fixture
def toy(tmp_path, monkeypatch):
    """The folder and the tensors of a toy model, whose converter is registered."""
    monkeypatch.setattr(registry, "CONVERTERS", [*registry.CONVERTERS, ToyConverter])
    folder, tensors = tmp_path / "toy", toy_tensors()
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps({"model_type": "toy", "depth": 2}))
    save_file(tensors, folder / "model.safetensors")
    return folder, tensors


def test_a_new_architecture_converts(toy, tmp_path):
    folder, tensors = toy
    hf_d2v.convert(folder, tmp_path / "ours")
    block = AutoModel.from_pretrained(tmp_path / "ours").encoder.layers[1]
    parts = [tensors[f"stack.1.{name}.weight"] for name in ("query", "key", "value")]
    assert torch.equal(block.qkv.weight, torch.cat(parts))
    assert "a toy model" in (tmp_path / "ours/README.md").read_text()


def test_a_new_architecture_works_as_the_model_flag(toy, four_clips, tmp_path):
    folder, tensors = toy
    flags = ["--model", folder, "--data", four_clips, "--output_dir", tmp_path / "run"]
    main(["finetune", "ctc-1h", *map(str, flags), "--max_steps", "1", "--learning_rate", "0"])
    encoder = AutoModel.from_pretrained(tmp_path / "run").encoder
    assert torch.equal(encoder.layers[1].fc2.weight, tensors["stack.1.down.weight"])


def test_an_unknown_architecture_is_told_the_registered_ones(toy, tmp_path):
    folder, _ = toy
    (folder / "config.json").write_text('{"model_type": "other"}')
    with pytest.raises(hf_d2v.UserError, match=r"those that convert are data2vec-audio, .* and toy"):
        hf_d2v.convert(folder, tmp_path / "ours")


@pytest.mark.parametrize("bug", [KeyError, TypeError, AttributeError, ValueError])
def test_a_bug_in_a_converter_is_not_reported_as_a_bad_file(bug, toy, tmp_path, monkeypatch):
    def weights(self):
        raise bug("a slip")

    monkeypatch.setattr(ToyConverter, "weights", weights)
    with pytest.raises(bug) as raised:
        hf_d2v.convert(toy[0], tmp_path / "ours")
    assert raised.type is bug


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"model_type": "toy", "depth": "two"}, "depth=two is not a number"),
        ({"model_type": "toy", "width": 15}, "hidden_size must be a multiple"),
        ({"model_type": "d2v-audio", "hidden_size": "wide"}, "cannot read"),
        ({"model_type": "d2v-audio", "id2label": 3}, "cannot read"),
        ({"model_type": "d2v-text", "format_version": 99}, "newer hf-d2v"),
        ({"model_type": "hubert", "conv_dim": [8]}, "its config.json is not valid"),
        ({"model_type": "vit", "hidden_size": "wide"}, "its config.json is not valid"),
    ],
)
def test_a_bad_config_is_the_users_error(config, message, toy, tmp_path):
    folder, _ = toy
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(hf_d2v.UserError, match=message):
        hf_d2v.convert(folder, tmp_path / "ours")


def test_an_index_without_shards_is_the_users_error(toy, tmp_path):
    folder, _ = toy
    (folder / "model.safetensors").unlink()
    (folder / "model.safetensors.index.json").write_text('{"metadata": {}}')
    with pytest.raises(hf_d2v.UserError, match="lacks 'weight_map'"):
        hf_d2v.convert(folder, tmp_path / "ours")


@pytest.mark.slow
def test_converters_load_neither_recipes_nor_the_hub_package():
    code = "import sys, hf_d2v.converters.assembly, hf_d2v.converters.exporting; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"hf_d2v.recipes", "hf_d2v.hub", "hf_d2v.training"} & set(loaded)
