"""How results look on stdout when `--json` is not given."""

import re
from typing import Any

from hf_d2v.metrics.classification import describe

WEAKEST = 5
EVENT_COLUMNS = ("file", "start", "end", "label", "score")


def scores(values: dict[str, Any]) -> str:
    noun = next(name for name in ("clips", "images", "texts") if name in values)
    counts = f"{values[noun]} {noun} scored, {values['skipped']} skipped"
    counts += f", {values['truncated']} cut to the model's length" if "truncated" in values else ""
    if "wer" in values:
        return (
            "WER {wer:.2%} ({substitutions} substitutions, {deletions} deletions and {insertions} insertions in "
            "{reference_length} words)\nCER {cer:.2%}\n"
        ).format(**values) + counts
    known = sorted((score, name) for name, score in values.get("per_class", {}).items() if score is not None)
    weakest = ", ".join(f"{name} {score:.3f}" for score, name in known[:WEAKEST])
    title = f"Weakest classes by {'LRAP' if 'lrap' in values else 'recall'}"
    return "\n".join([describe(values), *[f"{title}: {weakest}"] * bool(known), counts])


def result(values: dict[str, Any]) -> str:
    if "labels" in values:
        return "\t".join(f"{entry['label']} {entry['score']:.3f}" for entry in values["labels"])
    return values["text"] if "text" in values else " ".join(f"{x:.5g}" for x in values["embedding"])


def event(values: dict[str, Any]) -> str:
    cells = values | {"file": _cell(values["file"]), "label": _cell(values["label"]), "score": f"{values['score']:.3f}"}
    return "\t".join(str(cells[name]) for name in EVENT_COLUMNS)


def _cell(text: str) -> str:
    """Stays one cell, and stays text in a spreadsheet."""
    text = re.sub(r"[\t\r\n]", " ", text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@", '"')) else text
