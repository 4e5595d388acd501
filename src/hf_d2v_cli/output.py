"""How results look on stdout."""

import json
import re
from collections.abc import Iterable
from typing import Any

from hf_d2v.metrics.classification import describe

WEAKEST, SHOWN = 5, 100
EVENT_COLUMNS = ("file", "start", "end", "label", "score")
WORD_COLUMNS = ("file", "start", "end", "word", "confidence")


def scores(values: dict[str, Any]) -> str:
    noun = next(name for name in ("clips", "images", "texts") if name in values)
    counts = f"{values[noun]} {noun} scored, {values['skipped']} skipped"
    counts += f", {values['truncated']} cut to the model's length" if "truncated" in values else ""
    if "wer" in values:
        return (
            "WER {wer:.2%} ({substitutions} substitutions, {deletions} deletions and {insertions} insertions in "
            "{reference_length} words)\nCER {cer:.2%} with spaces, {cer_without_spaces:.2%} without\n"
        ).format(**values) + counts
    known = sorted((score, name) for name, score in values.get("per_class", {}).items() if score is not None)
    weakest = ", ".join(f"{name} {score:.3f}" for score, name in known[:WEAKEST])
    title = f"Weakest classes by {'LRAP' if 'lrap' in values else 'recall'}"
    return "\n".join([describe(values), *[f"{title}: {weakest}"] * bool(known), counts])


def findings(found: dict[str, Any]) -> str:
    noun = {"audio": "clips", "vision": "images", "text": "texts"}[found["modality"]]
    lines = [f"{found['usable']:,} usable {noun}" + (f", {found['hours']:,.2f} hours" if "hours" in found else "")]
    for name, values in found.items():
        title = name.replace("_", " ").capitalize()
        if name in ("speakers", "task") and values:
            lines.append(f"{title}: {str(values).replace('_', ' ')}")
        elif isinstance(values, dict) and "median" in values and name != "labels":
            lines.append(f"{title}: " + "from {min:,.4g} to {max:,.5g}, median {median:,.4g}".format(**values))
        elif isinstance(values, dict) and values:
            counts = [f"{value!r} ({count:,})" for value, count in values.items()]
            shown = counts if len(counts) <= SHOWN else [*counts[: SHOWN // 2], "...", *counts[-SHOWN // 2 :]]
            lines.append(f"{title}, {len(counts):,} in all: {', '.join(shown)}")
    lines.append(f"Duplicates: {sum(len(names) - 1 for names in found['duplicates']):,}")
    lines += [f"  {' = '.join(names)}" for names in found["duplicates"][:SHOWN]]
    lines += ["  ... and more, which --json lists"] * (len(found["duplicates"]) > SHOWN)
    lines.append(f"Unusable rows: {len(found['unusable']):,}")
    return "\n".join(lines + ["  {name}: {reason}".format(**skip) for skip in found["unusable"]])


def result(values: dict[str, Any]) -> str:
    if "labels" in values:
        return "\t".join(f"{entry['label']} {entry['score']:.3f}" for entry in values["labels"])
    if "score" in values:
        return f"{values['score']:.2f}\t{values['text']}"
    return values["text"] if "text" in values else " ".join(f"{x:.5g}" for x in values["embedding"])


def print_json(rows: Iterable[dict[str, Any]]) -> None:
    for row in rows:
        print(json.dumps(row, ensure_ascii=False))


def print_rows(rows: Iterable[dict[str, Any]]) -> None:
    """Words or sounds, with their times."""
    for row in rows:
        file, start, end, name, score = (row[column] for column in (WORD_COLUMNS if "word" in row else EVENT_COLUMNS))
        print(_cell(file), start, end, _cell(name), "" if score is None else f"{score:.3f}", sep="\t")


def _cell(text: str) -> str:
    """Stays one cell, and stays text in a spreadsheet."""
    text = re.sub(r"[\t\r\n]", " ", text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@", '"')) else text
