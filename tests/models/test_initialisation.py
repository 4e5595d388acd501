import inspect
import re

import pytest
import torch

import hf_d2v


def test_speech_weights_start_as_in_the_paper():
    model = hf_d2v.D2VAudioForCTC(hf_d2v.recipe_config("ctc-tiny"))
    block, conv = model.d2v.encoder.layers[0], model.d2v.frontend.convs[0]
    for layer in (block.qkv, block.out, block.fc1, block.fc2):
        assert layer.weight.std().item() == pytest.approx(0.02, rel=0.03) and not layer.bias.any()
    assert conv.weight.std().item() == pytest.approx((2 / conv.weight[0].numel()) ** 0.5, rel=0.03)
    assert not model.lm_head.bias.any()


def test_loading_keeps_saved_weights_and_starts_only_the_new_head(tmp_path):
    saved = hf_d2v.D2VAudioModel(hf_d2v.recipe_config("ctc-tiny"))
    for weight in saved.parameters():
        torch.nn.init.normal_(weight)
    saved.save_pretrained(tmp_path)
    model = hf_d2v.D2VAudioForCTC.from_pretrained(tmp_path)
    torch.testing.assert_close(model.d2v.state_dict(), saved.state_dict(), rtol=0, atol=0)
    assert model.lm_head.weight.std().item() == pytest.approx((2 / (192 + 32)) ** 0.5, rel=0.05)


@pytest.mark.parametrize(
    "name", [name for name in hf_d2v.__all__ if re.fullmatch(r"D2V(Audio|Text|Vision)(Model|For.*)", name)]
)
def test_help_describes_every_argument_of_forward(name):
    forward = getattr(hf_d2v, name).forward
    arguments = [argument for argument in inspect.signature(forward).parameters if argument not in ("self", "kwargs")]
    assert re.findall(r"^    (\w+): ", inspect.getdoc(forward), re.MULTILINE) == arguments
