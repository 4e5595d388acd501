"""Saves a finished model with its preprocessor and a card that says how it was made."""

import re
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any


def save_with_card(model: Any, processor: Any, folder: Path, name: str, facts: dict[str, Any]) -> None:
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    kind = "ctc" if hasattr(model, "lm_head") else "encoder"
    template = files("hf_d2v.hub").joinpath("templates", f"{kind}.md").read_text(encoding="utf-8")
    size = sum(weight.numel() for weight in model.base_model.parameters())
    facts = {"Encoder parameters": f"{size:,}", "Sampling rate": f"{model.config.sampling_rate} Hz", **facts}
    rows = "\n".join(f"| {key} | {_as_text(value)} |" for key, value in facts.items())
    (folder / "README.md").write_text(Template(template).substitute(name=_as_text(name), facts=rows), encoding="utf-8")


def _as_text(value: Any) -> str:
    """Escapes what Markdown would read as markup."""
    return re.sub(r"([\\`*_\[\]<>|#&!$~])", r"\\\1", " ".join(str(value).split()))
