"""Builds an n-gram model with interpolated, modified Kneser-Ney smoothing (Chen and Goodman), as an ARPA file."""

import gzip
import logging
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import regex

from ..data.loading import list_rows
from ..data.text.packing import chunks
from ..data.text.punctuation import UNSPACED
from ..data.text.text_rules import TextRules
from ..data.text.vocabulary import Alphabet, tokenizer_of
from ..errors import UserError
from ..files import staging
from ..hub.loading import open_model
from .scoring_rules import ScoringRules

logger = logging.getLogger(__name__)
Gram = tuple[str, ...]
START, END, UNKNOWN = "<s>", "</s>", "<unk>"


def build_lm(
    text: Any,
    output: str | Path,
    order: int = 3,
    unit: str | None = None,
    model: str | Path | None = None,
    revision: str | None = None,
    **options: Any,
) -> None:
    """`text` is any data with a text column, or a file of sentences.

    It is rewritten as the recogniser `model`, at that `revision` on the Hub, would write it.
    """
    output = Path(output).expanduser()
    if output.exists():
        raise UserError(f"{output} already exists; choose another name")
    if not 2 <= order <= 6 or unit not in (None, "word", "char"):
        raise UserError("order must be from 2 to 6, and unit word or char")
    rules = _rules_of(model, revision)
    name, listing = list_rows(text, "text", **options)
    for skip in listing.skipped:
        logger.warning("Skipping %s: %s.", *skip)
    sample = "".join(next(chunks(listing.cells["text"]), []))
    if unit is None:
        is_unspaced = 2 * len(regex.findall(UNSPACED, sample)) > len(sample) and 10 * sample.count(" ") < len(sample)
        unit = "char" if is_unspaced else "word"
    lines = (rules(line) for chunk in chunks(listing.cells["text"]) for line in chunk)
    counts = count_grams((line.split() if unit == "word" else list(line.replace(" ", "|")) for line in lines), order)
    if not counts[0]:
        raise UserError(f"{name} holds no text")
    with staging(output) as scratch:
        with (gzip.open if output.suffix == ".gz" else open)(
            scratch / "lm", "wt", encoding="utf-8", newline="\n"
        ) as file:
            file.writelines(arpa_lines(counts))
        (scratch / "lm").replace(output)


def _rules_of(model: str | Path | None, revision: str | None) -> Callable[[str], str]:
    if model is None:
        if revision:
            raise UserError("--model_revision needs --model")
        return TextRules()
    tokenizer = tokenizer_of(open_model(model, revision).processor)
    if tokenizer is None:
        raise UserError(f"--model must be a recogniser with its tokenizer, and {model} is not")
    return ScoringRules(Alphabet(tokenizer))


def count_grams(sentences: Iterable[list[str]], order: int) -> list[Counter[Gram]]:
    """By order. Below the highest, a count is of the different words before the gram, unless it opens a sentence."""
    counts = [Counter[Gram]() for _ in range(order)]
    for sentence in filter(None, sentences):
        words = (START, *(word for word in sentence if word not in (START, END)), END)
        counts[-1].update(zip(*(words[i:] for i in range(order)), strict=False))
        for length in range(2, min(order, len(words) + 1)):
            counts[length - 1][words[:length]] += 1
    for lower in reversed(range(order - 1)):
        counts[lower].update(gram[1:] for gram in counts[lower + 1])
    return counts


def _discounts(counts: Counter[Gram]) -> list[float]:
    """For counts of 0, 1, 2, and 3 or more. Too little text gives no estimate, and then half the count is taken."""
    n = Counter(counts.values())
    estimates = [k - (k + 1) * n[1] / (n[1] + 2 * n[2]) * n[k + 1] / n[k] if n[1] and n[k] else 0 for k in (1, 2, 3)]
    return [0, *(estimates if all(0 < d < k for k, d in enumerate(estimates, 1)) else (0.5, 1, 1.5))]


def arpa_lines(counts: list[Counter[Gram]]) -> Iterable[str]:
    counts[0].setdefault((UNKNOWN,), 0)
    chances: dict[Gram, float] = {(): 1 / len(counts[0])}
    backoffs: dict[Gram, float] = {}
    for grams in counts:
        discounts, totals, freed = _discounts(grams), Counter[Gram](), defaultdict[Gram, float](float)
        for gram, count in grams.items():
            totals[gram[:-1]] += count
            freed[gram[:-1]] += discounts[min(count, 3)]
        backoffs |= {history: freed[history] / total for history, total in totals.items()}
        for gram, count in grams.items():
            chances[gram] = (count - discounts[min(count, 3)]) / totals[gram[:-1]] + backoffs[gram[:-1]] * chances[
                gram[1:]
            ]
    counts[0][(START,)], chances[(START,)] = 0, 1e-99

    yield "\\data\\\n"
    yield from (f"ngram {length}={len(grams)}\n" for length, grams in enumerate(counts, 1))
    for length, grams in enumerate(counts, 1):
        yield f"\n\\{length}-grams:\n"
        for gram in grams:
            backoff = f"\t{math.log10(backoffs.get(gram, 1)):.6f}" if length < len(counts) else ""
            yield f"{math.log10(chances[gram]):.6f}\t{' '.join(gram)}{backoff}\n"
    yield "\n\\end\\\n"
