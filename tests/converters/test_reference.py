"""Converted checkpoints against what fairseq computed with them."""

import json
import re

import pytest
import torch
from helpers import SHARED, needs_shared
from safetensors.torch import load_file
from transformers import AutoModel, AutoModelForCTC, AutoModelForPreTraining, AutoProcessor

import hf_d2v
from hf_d2v.converters.architectures import beit, fairseq_v1, fairseq_v2
from hf_d2v.converters.fairseq_parts import PREFIX
from hf_d2v.converters.tensor_names import translate
from hf_d2v.models.teacher import ema_rate

pytestmark = needs_shared
WIDTH = 24
TABLES = {
    "v1_audio": fairseq_v1.AUDIO_TENSORS,
    "v1_text": fairseq_v1.TEXT_TENSORS,
    "v1_vision": beit.TENSORS,
    "v2_audio": fairseq_v2.tensor_table(prenet_depth=1),
    "v2_image": fairseq_v2.tensor_table(prenet_depth=1),
    "v2_text": fairseq_v2.tensor_table(prenet_depth=0),
}


def converted(case, folder):
    hf_d2v.convert(SHARED / "reference" / case / "checkpoint.pt", folder)
    return load_file(SHARED / "reference" / case / "expected.safetensors")


def close(got, expected, atol=1e-4):
    torch.testing.assert_close(got, expected, atol=atol, rtol=1e-4)


def our_name(name, case):
    return translate(re.sub(f"^{PREFIX}", "", name), TABLES[case.removesuffix("_ctc")])


def check_gradients(model, expected, case, atol=1e-4):
    names = [name for name in expected if name.startswith("grad.")]
    assert len(names) == 3
    for name in names:
        gradient = model.get_parameter(our_name(name[5:], case).replace(".q.", ".qkv.")).grad
        close((gradient[:WIDTH] if "q_proj" in name else gradient).view_as(expected[name]), expected[name], atol)


@pytest.mark.parametrize(
    ("case", "teacher_prefix"),
    [
        *[("v1_audio", "encoder."), ("v1_vision", ""), ("v1_text", "encoder.sentence_encoder.")],
        *[("v2_audio", ""), ("v2_image", ""), ("v2_text", "blocks.")],
    ],
)
def test_pretraining_step(case, teacher_prefix, tmp_path):
    expected = converted(case, tmp_path)
    inputs = {
        name: expected[name]
        for name in ("input_values", "pixel_values", "input_ids", "attention_mask")
        if name in expected
    }
    real = expected["attention_mask"].bool() if "attention_mask" in expected else ...
    close(AutoModel.from_pretrained(tmp_path)(**inputs).last_hidden_state[real], expected["features"][real])

    model = AutoModelForPreTraining.from_pretrained(tmp_path).train()
    if case == "v2_image":  # fairseq sums that loss over the rows: 16 images in its config, and 2 in this batch
        model.config.cls_loss_weight *= 2 / 16
    output = model(**inputs, bool_masked_pos=expected["mask"])
    for name in ("targets", "predictions", "loss"):
        close(output[name], expected[name])
    output.loss.backward()
    check_gradients(model, expected, case)

    torch.optim.SGD(model.parameters(), lr=0).step()
    assert 1 - float(ema_rate(model.config, model.teacher.num_updates)) == pytest.approx(expected["ema_decay"].item())
    names = [name.removeprefix("ema_after.") for name in expected if name.startswith("ema_after.")]
    assert len(names) == 2
    for name in names:
        after = expected[f"ema_after.{name}"]
        close(model.teacher.get_parameter(our_name(teacher_prefix + name, case)[4:]).view_as(after), after, 1e-6)


def test_padded_text(tmp_path):
    expected = converted("v2_text", tmp_path)
    real = expected["padded.attention_mask"].bool()
    features = AutoModel.from_pretrained(tmp_path)(expected["padded.input_ids"], real).last_hidden_state
    close(features[real], expected["padded.features"][real])


@pytest.mark.parametrize(
    ("case", "eps"), [("v1_vision", 1e-6), ("v2_image", 1e-6), ("v1_text", 1e-5), ("v2_text", 1e-5)]
)
def test_the_norms_have_their_eps(case, eps, tmp_path):
    converted(case, tmp_path)
    assert {m.eps for m in AutoModel.from_pretrained(tmp_path).modules() if isinstance(m, torch.nn.LayerNorm)} == {eps}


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
    check_gradients(model, expected, case, 1e-3)

    tokenizer = AutoProcessor.from_pretrained(tmp_path).tokenizer
    symbols = json.loads((SHARED / "reference" / case / "case.json").read_text())["vocabulary"]["symbols"]
    assert tokenizer.convert_ids_to_tokens(list(range(len(tokenizer)))) == symbols
    assert tokenizer.decode([symbols.index(s) for s in ["H", "E", "L", "<s>", "L", "O", "O", "|"]]) == "HELLO"
