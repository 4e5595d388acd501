"""Converted checkpoints against what fairseq computed with them."""

import json

import pytest
import torch
from helpers import SHARED, needs_shared
from safetensors.torch import load_file
from transformers import AutoModel, AutoModelForCTC, AutoModelForPreTraining, AutoProcessor

import hf_d2v

pytestmark = needs_shared
WIDTH = 24

# fairseq's name: ours
GRADIENTS = {
    "conv_layers.0.0.weight": "d2v.frontend.convs.0.weight",
    "mask_emb": "d2v.mask_token",
    "layers.0.self_attn.q_proj.weight": "d2v.encoder.layers.0.qkv.weight",
    "alibi_scale": "d2v.encoder.attention_bias.scale",
    "blocks.0.attn.qkv.weight": "d2v.encoder.layers.1.qkv.weight",
    "w2v_encoder.proj.weight": "lm_head.weight",
    "post_extract_proj.weight": "d2v.frontend.projection.weight",
    "project_features.2.weight": "d2v.frontend.projection.weight",
}
TEACHER = {
    "layers.1.fc1.weight": "encoder.layers.1.fc1.weight",
    "layer_norm.weight": "encoder.norm.weight",
    "blocks.1.mlp.fc1.weight": "encoder.layers.2.fc1.weight",
    "modality_encoders.AUDIO.relative_positional_encoder.1.0.weight": "encoder.positions.convs.0.weight",
}


def converted(case, folder):
    hf_d2v.convert(SHARED / "reference" / case / "checkpoint.pt", folder)
    return load_file(SHARED / "reference" / case / "expected.safetensors")


def close(got, expected, atol=1e-4):
    torch.testing.assert_close(got, expected, atol=atol, rtol=1e-4)


def check_gradients(model, expected, atol):
    names = [name for name in expected if name.startswith("grad.")]
    assert len(names) == 3
    for name in names:
        (ours,) = (ours for theirs, ours in GRADIENTS.items() if name.endswith(theirs))
        gradient = model.get_parameter(ours).grad
        close((gradient[:WIDTH] if "q_proj" in name else gradient).view_as(expected[name]), expected[name], atol)


@pytest.mark.parametrize("case", ["v1_audio", "v2_audio"])
def test_pretraining_step(case, tmp_path):
    expected = converted(case, tmp_path)
    close(AutoModel.from_pretrained(tmp_path)(expected["input_values"]).last_hidden_state, expected["features"])

    model = AutoModelForPreTraining.from_pretrained(tmp_path).train()
    output = model(expected["input_values"], bool_masked_pos=expected["mask"])
    for name in ("targets", "predictions", "loss"):
        close(output[name], expected[name])
    output.loss.backward()
    check_gradients(model, expected, 1e-4)

    torch.optim.SGD(model.parameters(), lr=0).step()
    assert model.teacher.num_updates == 5
    names = [name.removeprefix("ema_after.") for name in expected if name.startswith("ema_after.")]
    assert len(names) == 2
    for name in names:
        close(model.teacher.get_parameter(TEACHER[name]), expected[f"ema_after.{name}"], 1e-6)


@pytest.mark.parametrize("case", ["v1_audio_ctc", "v2_audio_ctc"])
def test_ctc(case, tmp_path):
    expected = converted(case, tmp_path)
    model = AutoModelForCTC.from_pretrained(tmp_path)
    labels = expected["labels"].masked_fill(expected["labels"] == 1, -100)
    output = model(expected["input_values"], labels=labels, output_hidden_states=True)
    close(output.hidden_states[-1], expected["features"])
    close(output.logits, expected["logits"])
    close(output.loss, expected["loss"])
    output.loss.backward()
    check_gradients(model, expected, 1e-3)

    tokenizer = AutoProcessor.from_pretrained(tmp_path).tokenizer
    symbols = json.loads((SHARED / "reference" / case / "case.json").read_text())["vocabulary"]["symbols"]
    assert tokenizer.convert_ids_to_tokens(list(range(len(tokenizer)))) == symbols
    assert tokenizer.decode([symbols.index(s) for s in ["H", "E", "L", "<s>", "L", "O", "O", "|"]]) == "HELLO"
