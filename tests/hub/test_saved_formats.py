"""Models saved by a release must open, whole, in every later one. Never regenerate the files in `formats/`."""

from pathlib import Path

import pytest
import torch
import transformers
from safetensors.torch import load_file

import hf_d2v
from hf_d2v.hub.loading import open_model

FOLDERS = sorted(Path(__file__).with_name("formats").glob("*/*"))


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda path: path.name)
def test_a_released_format_gives_its_outputs(folder):
    model_class = getattr(hf_d2v, transformers.AutoConfig.from_pretrained(folder).architectures[0])
    model, info = model_class.from_pretrained(folder, output_loading_info=True)
    assert not any(info.values())
    stored = load_file(folder / "case.safetensors")
    output = model(**{name: x for name, x in stored.items() if name not in ("logits", "loss", "last_hidden_state")})
    (name,) = stored.keys() & output.keys()
    torch.testing.assert_close(output[name], stored[name], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda path: path.name)
def test_a_released_format_opens_for_the_commands(folder):
    assert type(open_model(folder).load()).__name__ == transformers.AutoConfig.from_pretrained(folder).architectures[0]


def test_a_newer_format_is_refused():
    with pytest.raises(ValueError, match="newer hf-d2v"):
        hf_d2v.D2VAudioConfig(format_version=3)
