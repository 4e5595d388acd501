"""Fine-tuned and repacked checkpoints, made from the reference cases as their projects' code lays them out."""

import json

import pytest
import torch
import torch.nn.functional as F
import yaml
from helpers import SHARED, needs_shared, small_model
from safetensors.torch import load_file, save_file

import hf_d2v
from hf_d2v.converters.source import read_tensors
from hf_d2v.hub.loading import open_model
from hf_d2v.models.positions import sinusoids

pytestmark = needs_shared


def reference(case):
    folder = SHARED / "reference" / case
    return read_tensors(folder / "checkpoint.pt"), load_file(folder / "expected.safetensors")


def encoder_of(checkpoint, prefix=""):
    pretraining = ("_ema", ".decoder.", "final_proj", "regression_head")
    return {
        prefix + name: x for name, x in checkpoint["model"].items() if not any(part in name for part in pretraining)
    }


def layer(name, *shape):
    return {f"{name}.weight": torch.randn(shape), f"{name}.bias": torch.randn(shape[0])}


def opened(checkpoint, folder):
    torch.save(checkpoint, folder / "in.pt")
    hf_d2v.convert(folder / "in.pt", folder / "out")
    return open_model(folder / "out").load()


def close(got, expected):
    torch.testing.assert_close(got, expected, atol=5e-4, rtol=1e-4)


def test_text_with_a_language_model_head_is_only_an_encoder(tmp_path):
    checkpoint, expected = reference("v1_text")
    checkpoint["model"] = encoder_of(checkpoint) | layer("encoder.lm_head.dense", 24, 24)
    model = opened(checkpoint, tmp_path)
    assert type(model) is hf_d2v.D2VTextModel and "lm\\_head" in (tmp_path / "out/README.md").read_text()
    close(model(expected["input_ids"][:1]).last_hidden_state, expected["features"][:1])


@pytest.mark.parametrize("case", ["v1_text", "v2_text"])
def test_glue(case, tmp_path):
    checkpoint, expected = reference(case)
    dense, out = layer("classification_heads.task.dense", 24, 24), layer("classification_heads.task.out_proj", 3, 24)
    checkpoint["model"] = encoder_of(checkpoint, "model." * (case == "v2_text")) | dense | out
    if case == "v2_text":
        checkpoint["cfg"] = {
            "model": {"_name": "data2vec_text_classification", "pretrained_model_args": checkpoint["cfg"]}
        }
    logits = opened(checkpoint, tmp_path)(expected["input_ids"], expected["attention_mask"]).logits
    close(logits, F.linear(F.linear(expected["features"][:, 0], *dense.values()).tanh(), *out.values()))


def test_imagenet_2(tmp_path):
    checkpoint, expected = reference("v2_image")
    norm, head = layer("fc_norm", 24), layer("head", 5, 24)
    wrapper = {
        "_name": "mae_image_classification",
        "prediction_mode": "MEAN_POOLING",
        "pretrained_model_args": checkpoint["cfg"],
    }
    model = opened({"cfg": {"model": wrapper}, "model": encoder_of(checkpoint, "model.") | norm | head}, tmp_path)
    pooled = F.layer_norm(expected["features"][:, 1:].mean(1), [24], *norm.values(), 1e-6)
    close(model(expected["pixel_values"]).logits, F.linear(pooled, *head.values()))


def test_imagenet_1_in_deepspeeds_half_precision_file(tmp_path):
    checkpoint, expected = reference("v1_vision")
    tensors = {name: x for name, x in checkpoint["model"].items() if name.startswith(("blocks", "patch", "cls"))}
    table = checkpoint["model"]["rel_pos_bias.relative_position_bias_table"]
    tensors |= {f"blocks.{i}.attn.relative_position_bias_table": table for i in range(3)}
    tensors |= layer("fc_norm", 24) | layer("head", 5, 24)
    model = opened({"module": {name: x.half() for name, x in tensors.items()}}, tmp_path)
    tokens = model(expected["pixel_values"], output_hidden_states=True).hidden_states[-1]
    final = [checkpoint["model"][f"norm.{name}"] for name in ("weight", "bias")]
    torch.testing.assert_close(F.layer_norm(tokens, [24], *final, 1e-6), expected["features"], atol=0.02, rtol=0)
    assert (model.config.num_labels, model.config.use_relative_position_bias) == (5, True)


def test_audioset_1(tmp_path):
    checkpoint, expected = reference("v1_audio")
    head, wrapper = layer("proj", 4, 24), {"_name": "audio_classification", "d2v_args": checkpoint["cfg"]}
    model = opened({"cfg": {"model": wrapper}, "model": encoder_of(checkpoint, "d2v_model.") | head}, tmp_path)
    p = F.linear(expected["features"], *head.values()).sigmoid()
    close(model(expected["input_values"]).logits.sigmoid(), p.square().sum(1) / p.sum(1))
    assert model.config.problem_type == "multi_label_classification"


@pytest.mark.parametrize("extra", [0, 10])
def test_emotion2vec(extra, tmp_path):
    checkpoint, expected = reference("v2_audio")
    settings, head = checkpoint["cfg"]["model"] | {"normalize": True, "cls_loss": 1.0}, layer("proj", 3, 24)
    settings["modalities"]["audio"]["num_extra_tokens"] = extra
    tokens = {"d2v_model.modality_encoders.AUDIO.extra_tokens": torch.randn(1, extra, 24)} if extra else {}
    torch.save({"model": encoder_of(checkpoint, "d2v_model.") | tokens | head}, tmp_path / "model.pt")
    (tmp_path / "config.yaml").write_text(
        yaml.safe_dump({"model": "Emotion2vec", "model_conf": settings}).replace("1.0e-05", "1e-05")
    )
    (tmp_path / "tokens.txt").write_text("生气/angry\nunuse_0\n开心/happy\n", encoding="utf-8")
    model = open_model(tmp_path).load()
    assert model.config.id2label == {0: "生气/angry", 1: "开心/happy"}
    output = model(expected["input_values"], output_hidden_states=True)
    frames = output.hidden_states[-1][:, extra:]
    close(output.logits, F.linear(frames.mean(1), *head.values())[:, [0, 2]])
    assert frames.shape == expected["features"].shape and torch.allclose(frames, expected["features"], atol=1e-3) == (
        not extra
    )
    bias = model.d2v.encoder.attention_bias(torch.arange(4)[None])
    assert not bias[..., :extra, :].any() and not bias[..., :extra].any() and bias.any()


@pytest.mark.parametrize("head", ["encoder", "classifier"])
def test_eat_loads_without_running_its_code(head, tmp_path):
    original = small_model("sound-v2-tiny", head, num_labels=527, pooling="cls")
    names = {
        **{"d2v.": "", "frontend.projection": "local_encoder.proj", "encoder.class_token": "extra_tokens"},
        **{"encoder.norm": "pre_norm", "encoder.layers": "blocks", "qkv": "attn.qkv", ".out.": ".attn.proj."},
        **{"attention_norm": "norm1", "output_norm": "norm2", ".fc": ".mlp.fc", "classifier_norm": "fc_norm"},
        "classifier": "head",
    }
    tensors = {"model.fixed_positional_encoder.positions": sinusoids(768, 4, 24)[None]}
    for name, tensor in original.state_dict().items():
        for ours, theirs in names.items():
            name = name.replace(ours, theirs)
        tensors[f"model.{name}"] = (
            tensor.view(24, 1, 8, 8)
            if name == "local_encoder.proj.weight"
            else tensor[None]
            if "extra" in name
            else tensor
        )
    save_file(tensors, tmp_path / "model.safetensors")
    sizes = {
        "embed_dim": 24,
        "depth": 3,
        "num_heads": 3,
        "mlp_ratio": 2.0,
        "patch_size": 8,
        "stride": 8,
        "mel_bins": 32,
    }
    (tmp_path / "config.json").write_text(
        json.dumps({"model_type": "eat", "auto_map": {"AutoConfig": "eat.Config"}, **sizes})
    )
    (tmp_path / "eat.py").write_text("raise SystemExit")
    audio = torch.randn(2, 8000)
    close(open_model(tmp_path).load()(audio)[0], original(audio)[0])
