"""How results look on stdout."""

import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

from hf_d2v.metrics.classification import describe
from hf_d2v.modalities import MODALITIES

WEAKEST, SHOWN = 5, 100
EVENT_COLUMNS = ("file", "start", "end", "label", "score")
WORD_COLUMNS = ("file", "start", "end", "word", "confidence")
LINE_COLUMNS = ("file", "start", "end", "text", "score")


def scores(values: dict[str, Any]) -> str:
    """What `Predictor.evaluate` returned."""
    if "wer" in values:
        lines = [
            "WER {wer:.2%} ({substitutions} substitutions, {deletions} deletions and {insertions} insertions in "
            "{reference_length} words)".format(**values),
            "CER {cer:.2%} with spaces, {cer_without_spaces:.2%} without".format(**values),
        ]
    else:
        lines = [describe(values)]
        known = sorted((score, name) for name, score in values.get("per_class", {}).items() if score is not None)
        if known:
            weakest = ", ".join(f"{name} {score:.3f}" for score, name in known[:WEAKEST])
            lines.append(f"Weakest classes by {'LRAP' if 'lrap' in values else 'recall'}: {weakest}")
    return "\n".join([*lines, scored_rows(values)])


def scored_rows(values: dict[str, Any]) -> str:
    """What goes under every score: the text rules, and which rows it came from."""
    noun = next(f"{modality.noun}s" for modality in MODALITIES.values() if f"{modality.noun}s" in values)
    text = f"{values[noun]} {noun} scored, {values['skipped']} skipped"
    if "truncated" in values:
        text += f", {values['truncated']} cut to the model's length"
    text += f", from {values['data']}"
    if values["split"]:
        text += f" (split {values['split']})"
    if "trained_on" in values:
        text += f"; the model was trained on {values['trained_on']} of them, so this is no test score"
    if "text_rules" in values:
        text = f"Text rules: {values['text_rules']}\n{text}"
    return text


def findings(found: dict[str, Any]) -> str:
    """What `check_data` returned."""
    noun = MODALITIES[found["modality"]].noun + "s"
    lines = [f"{found['usable']:,} usable {noun}" + (f", {found['hours']:,.2f} hours" if "hours" in found else "")]
    for name, values in found.items():
        title = name.replace("_", " ").capitalize()
        if name in ("speakers", "task") and values:
            lines.append(f"{title}: {str(values).replace('_', ' ')}")
        elif name == "split" and values:
            lines.append(f"{title}: {values}")
        elif isinstance(values, dict) and "median" in values and name != "labels":
            lines.append(f"{title}: " + "from {min:,.4g} to {max:,.5g}, median {median:,.4g}".format(**values))
        elif isinstance(values, dict) and values:
            counts = ", ".join(f"{value!r} ({count:,})" for value, count in values.items())
            lines.append(f"{title}, {len(values):,} in all: {counts}")
    lines.append(f"Duplicates: {sum(len(names) - 1 for names in found['duplicates']):,}")
    lines += [f"  {' = '.join(names)}" for names in found["duplicates"][:SHOWN]]
    if len(found["duplicates"]) > SHOWN:
        lines.append("  ... and more, which --json lists")
    lines.append(f"Unusable rows: {len(found['unusable']):,}")
    return "\n".join(lines + ["  {name}: {reason}".format(**skip) for skip in found["unusable"]])


def print_result(values: dict[str, Any], name: str | None) -> None:
    """One prediction as a row, with the name of its input in front if there is one."""
    cells = [] if name is None else [_cell(name)]
    if "labels" in values:
        cells += [_cell(f"{entry['label']} {entry['score']:.3f}") for entry in values["labels"]]
    elif "embedding" in values:
        cells.append(" ".join(f"{x:.5g}" for x in values["embedding"]))
    else:
        if "score" in values:
            cells.append(f"{values['score']:.2f}")
        cells.append(_cell(values["text"]) if cells else values["text"])  # alone, it is no table
    print(*cells, sep="\t")


def print_json(values: dict[str, Any]) -> None:
    """The bytes of a file name that are not UTF-8 become JSON's escapes."""
    print(json.dumps(values, ensure_ascii=False).encode("utf-8", "backslashreplace").decode())


def print_timed(file: str, rows: Iterable[dict[str, Any]], columns: Sequence[str]) -> None:
    """The words, lines or sounds of one recording."""
    for row in rows:
        start, end, name, score = (row[column] for column in columns[1:])
        print(_cell(file), start, end, _cell(name), "" if score is None else f"{score:.3f}", sep="\t")


def _cell(text: str) -> str:
    """Stays one cell, and stays text in a spreadsheet."""
    text = re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]", " ", text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@", '"')) else text
