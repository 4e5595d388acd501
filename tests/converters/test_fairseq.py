"""fairseq's checkpoints: their settings, their variants, and those that are refused."""

import argparse
import fractions
import logging

import numpy as np
import pytest
import torch
from helpers import SHARED, needs_shared, weights
from transformers import AutoConfig

import hf_d2v
from hf_d2v.converters.fairseq_parts import parse_conv_spec


def reference(case):
    return torch.load(SHARED / "reference" / case / "checkpoint.pt", weights_only=True)


def convert(checkpoint, folder):
    torch.save(checkpoint, folder / "in.pt")
    hf_d2v.convert(folder / "in.pt", folder / "out")
    return AutoConfig.from_pretrained(folder / "out"), weights(folder / "out")


def test_a_convolution_stack_is_parsed_and_never_run():
    assert parse_conv_spec("[(8, 10, 5)] + 2 * [(8,3,2)] + [(4,2,2)] * 1") == [
        (8, 10, 5),
        (8, 3, 2),
        (8, 3, 2),
        (4, 2, 2),
    ]
    with pytest.raises(hf_d2v.UserError):
        parse_conv_spec("[(len('ab'), 1, 1)]")


@needs_shared
def test_an_unknown_key_is_named_and_half_precision_is_widened(tmp_path, caplog):
    caplog.set_level(logging.INFO, "hf_d2v")
    checkpoint = reference("v1_audio")
    checkpoint["cfg"]["model"]["brand_new_option"] = 3
    checkpoint["model"] |= {name: x.half() for name, x in checkpoint["model"].items() if name != "_ema"}
    _, tensors = convert(checkpoint, tmp_path)
    assert "brand_new_option" in caplog.text
    assert tensors["d2v.mask_token"].dtype == torch.float32


@needs_shared
def test_losses_and_target_norms_follow_the_checkpoint(tmp_path):
    checkpoint = reference("v1_audio")
    switches = {"layer_norm_target_layer": True, "layer_norm_targets": True, "instance_norm_targets": True}
    checkpoint["cfg"]["model"] |= switches | {"loss_beta": 0.25, "loss_scale": 2, "ema_layers_only": False}
    config, _ = convert(checkpoint, tmp_path)
    assert (config.target_layer_norms, config.target_norms) == (["instance", "layer"], ["layer", "instance"])
    assert config.teacher_shares == ["frontend"]
    output = hf_d2v.D2VAudioForPreTraining.from_pretrained(tmp_path / "out")(torch.randn(1, 8000))
    gap = (output.predictions - output.targets).abs()
    torch.testing.assert_close(output.loss, 2 * torch.where(gap < 0.25, 2 * gap**2, gap - 0.125).sum(1).mean())


@needs_shared
def test_a_teacher_of_the_main_blocks_alone(tmp_path):
    checkpoint = reference("v2_audio")
    teacher = checkpoint["model"]["_ema"]
    checkpoint["model"]["_ema"] = {name[7:]: x for name, x in teacher.items() if name.startswith("blocks.")}
    checkpoint["cfg"]["model"]["ema_encoder_only"] = True
    _, tensors = convert(checkpoint, tmp_path)
    assert torch.equal(tensors["teacher.encoder.layers.1.fc1.weight"], teacher["blocks.0.mlp.fc1.weight"])
    assert torch.equal(tensors["teacher.encoder.layers.0.fc1.weight"], tensors["d2v.encoder.layers.0.fc1.weight"])


@needs_shared
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda c: c["model"].update(surprise=torch.ones(1)), "surprise has no place"),
        (lambda c: c["model"].pop("mask_emb"), "needs the tensor d2v.mask_token"),
        (lambda c: c["cfg"]["model"].update(encoder_ffn_embed_dim=8), "has shape"),
        (lambda c: c["cfg"]["model"].update(layer_norm_first=True), "layer_norm_first=True is not supported"),
        (lambda c: c["cfg"]["model"].update(_name="wav2vec2"), "not data2vec"),
        (lambda c: c.update(extra=fractions.Fraction(1, 2)), "fractions.Fraction"),
        (lambda c: c.pop("cfg"), "lacks 'cfg'"),
        (lambda c: c.update(optimizer_history="none"), "optimizer_history is damaged"),
        (lambda c: c.pop("model"), "lacks 'model'"),
        (lambda c: c["cfg"].update(model=None), "older models"),
        (lambda c: c["cfg"]["model"].update(_name="data2vec_multi"), "lacks 'modalities'"),
        (lambda c: c["cfg"]["model"].update(_name="wav2vec_ctc", w2v_args=None), "'w2v_args' is not a dictionary"),
        (lambda c: c["cfg"]["model"].update(conv_pos="wide"), "conv_pos=wide is not a number"),
        (lambda c: c["model"].pop("encoder.layers.0.self_attn.k_proj.weight"), "cannot read"),
    ],
)
def test_what_cannot_be_converted_leaves_no_folder(damage, message, tmp_path):
    checkpoint = reference("v1_audio")
    damage(checkpoint)
    with pytest.raises(hf_d2v.UserError, match=message):
        convert(checkpoint, tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["in.pt"]


@pytest.mark.parametrize("kept", [0, 2, 300])
def test_a_truncated_file_is_refused(kept, tmp_path):
    torch.save({"cfg": {}}, tmp_path / "in.pt")
    (tmp_path / "in.pt").write_bytes((tmp_path / "in.pt").read_bytes()[:kept])
    with pytest.raises(hf_d2v.UserError, match="damaged"):
        hf_d2v.convert(tmp_path / "in.pt", tmp_path / "out")


@needs_shared
def test_older_files_convert_to_the_same_weights(tmp_path):
    for name in ("new", "old"):
        (tmp_path / name).mkdir()
    older = reference("v1_audio")
    older["model"] = {name.replace("final_proj", "final_proj.0"): x for name, x in older["model"].items()}
    older |= {"args": argparse.Namespace(seed=1), "extra_state": {"best": np.float64(1), "epoch": np.int64(2)}}
    torch.testing.assert_close(convert(older, tmp_path / "old")[1], convert(reference("v1_audio"), tmp_path / "new")[1])


@needs_shared
def test_a_checkpoint_of_other_sizes(tmp_path):
    """No prenet, a two-layer projection, one ALiBi scale for all heads, and a default left unresolved."""
    checkpoint = reference("v2_audio")
    student, audio = checkpoint["model"], checkpoint["cfg"]["model"]["modalities"]["audio"]
    audio |= {"prenet_depth": 0, "num_alibi_heads": "${model.num_heads}"}
    audio["decoder"]["projection_layers"] = 2
    for tensors in (student, student["_ema"]):
        tensors["modality_encoders.AUDIO.alibi_scale"] = torch.full((1, 1, 1, 1), 0.5)
        for name in [name for name in tensors if "context_encoder.blocks" in name or "decoder.proj" in name]:
            del tensors[name]
    for i, shape in [(0, (32, 16)), (2, (24, 32))]:
        student[f"modality_encoders.AUDIO.decoder.proj.{i}.weight"] = torch.randn(shape)
        student[f"modality_encoders.AUDIO.decoder.proj.{i}.bias"] = torch.randn(shape[0])
    config, tensors = convert(checkpoint, tmp_path)
    assert (config.num_hidden_layers, config.projection_sizes) == (3, [32])
    assert torch.equal(tensors["d2v.encoder.layers.0.qkv.weight"], student["blocks.0.attn.qkv.weight"])
    assert tensors["teacher.encoder.attention_bias.scale"].tolist() == [0.5] * 6
