"""A run's health in plain words, from its log."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ..recipes.settings import Pretrain
from ..tasks.health import ADVICE, PATIENCE, SYMPTOMS
from .records import RunRecords

HEALTHY, DOUBTFUL, FAILED = LEVELS = ("healthy", "doubtful", "failed")
SCORE = re.compile(r"(probe|eval|eval_train)_(wer|cer|accuracy|lwlrap|pearsonr)")
SCORE_TITLES = {"eval": "The held-out scores", "eval_train": "The training scores", "probe": "The probe's scores"}
MIN_RANK, MOST_CER = 3, 0.7
FALLEN = 0.2  # of its peak. A spread that is below this and has not reached its minimum may be on its way there


class Verdict(NamedTuple):
    level: str
    reasons: list[str]


def in_words(text: str) -> str:
    return re.sub(r"\b(wer|cer|lwlrap|map)\b", lambda name: name[0].upper(), text.replace("_", " "))


def verdict(run: RunRecords) -> Verdict:
    found = [*_losses(run), *_spreads(run), *_scores(run)]
    if run.skipped:
        found.append((HEALTHY, f"{len(run.skipped):,} example(s) could not be used."))
    if run.record.get("finished_at", -1) < run.step:
        found.append((HEALTHY, f"It has not finished; its log ends at step {run.step:,}."))
    found.sort(key=lambda finding: -LEVELS.index(finding[0]))
    return Verdict(found[0][0] if found else HEALTHY, [reason for _, reason in found])


def _losses(run: RunRecords) -> Iterator[tuple[str, str]]:
    broken = [line for line in run.log if None in (line.get("loss"), line.get("grad_norm", 0))]
    if stopped := run.record.get("stopped"):
        yield FAILED, f"It stopped itself: {stopped}."
    elif not run.log:
        yield DOUBTFUL, "Nothing has been logged yet."
    elif broken:
        level = FAILED if broken[-2:] == run.log[-2:] else DOUBTFUL
        yield level, f"The loss or gradient was not finite at {len(broken)} logged step(s); lower --learning_rate."


def _spreads(run: RunRecords) -> Iterator[tuple[str, str]]:
    findings = []
    for name, symptom in SYMPTOMS.items():
        if values := [value for _, value in run.curve(name)]:
            latest, minimum = max(values[-PATIENCE:]), Pretrain.model_fields[f"min_{name}"].default
            minimum = run.record.get("minima", {}).get(name) or minimum  # 0 only turns the monitor off
            if latest < minimum:
                findings.append((FAILED, f"It has collapsed: {symptom} ({name} {latest:.2g}). {ADVICE}."))
            elif latest < FALLEN * max(values):
                findings.append(
                    (DOUBTFUL, f"It may be collapsing: {name} fell from {max(values):.2g} to {latest:.2g}.")
                )
    if (ranks := run.curve("effective_rank")) and ranks[-1][1] < MIN_RANK:
        findings.append((FAILED, f"It has collapsed: the features' effective rank is {ranks[-1][1]:.1f}. {ADVICE}."))
    yield from findings
    if not findings and run.curve("target_std"):
        yield HEALTHY, "Targets and predictions keep their spread, so it has not collapsed."
    if (blanks := run.curve("eval_blank_share") or run.curve("eval_train_blank_share")) and blanks[-1][1] > 0.999:
        yield FAILED, "It writes only blanks; train for more --max_steps, or change --learning_rate."


def _scores(run: RunRecords) -> Iterator[tuple[str, str]]:
    scores = {name: curve for name in run.fields() if SCORE.fullmatch(name) and (curve := run.curve(name))}
    for name, curve in scores.items():
        source, _, metric = name.rpartition("_")
        best = (min if metric in ("wer", "cer") else max)(curve, key=lambda point: point[1])
        (_, first), (_, last) = curve[0], curve[-1]
        if source != "probe":
            part = "held-out data" if source == "eval" else "a few training examples"
            yield HEALTHY, f"Its best {in_words(metric)} on {part} is {best[1]:.3f}, at step {best[0]:,}."
            if metric == "cer" and best[1] > MOST_CER:
                yield DOUBTFUL, "It gets most characters wrong; it needs more steps or more data."
        elif curve[1:]:
            gain = first - last if metric == "cer" else last - first
            note = "" if gain > 0 else " Its features are no better than those it began with."
            yield (
                HEALTHY if gain > 0 else DOUBTFUL,
                f"The probe's {in_words(metric)} went from {first:.3f} to {last:.3f}.{note}",
            )
    for prefix, title in SCORE_TITLES.items():
        if any(name.rpartition("_")[0] == prefix for name in scores) or run.curve(f"{prefix}_loss"):
            yield HEALTHY, f"{title} are of {run.scored_on(prefix)}."
    if run.curve("target_std") and not scores:
        yield HEALTHY, "Whether its features are improving is not known; add --probe_data."
