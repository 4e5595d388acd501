"""Saves a model with its preprocessor and a card that says how it was made."""

import math
import re
from dataclasses import dataclass, field
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from typing import Any

from huggingface_hub import EvalResult, ModelCard, ModelCardData

from ..data.labels import LabelSet
from ..metrics.classification import TITLES, describe
from ..models.classification import MULTI
from ..models.registry import RECOGNISERS, head_of

PLACEHOLDER = 'repository = "MODEL"  # this folder or repository'
TASKS = {
    **{head: {"audio": "automatic-speech-recognition"} for head in RECOGNISERS},
    "classifier": {"audio": "audio-classification", "vision": "image-classification", "text": "text-classification"},
    "encoder": {"audio": "feature-extraction", "vision": "image-feature-extraction", "text": "feature-extraction"},
}


@dataclass(frozen=True)
class Evaluation:
    scores: dict[str, Any]
    dataset: str | None = None  # its name on the Hub. A local path is nobody else's business
    split: str | None = None
    dataset_config: str | None = None

    def results(self, task: str) -> list[EvalResult]:
        names = self.dataset or "private", self.dataset or "The author's own data"
        scores = {
            name: self.scores[name]
            for name in TITLES
            if self.scores.get(name) is not None and math.isfinite(self.scores[name])
        }
        return [
            EvalResult(
                task,
                *names,
                name,
                round(score, 4),
                dataset_config=self.dataset_config,
                dataset_split=self.split,
                metric_name=TITLES[name],
            )
            for name, score in scores.items()
        ]


@dataclass(frozen=True)
class CardFacts:
    rows: dict[str, Any]
    credit: dict[str, Any] = field(default_factory=dict)
    dataset: str | None = None  # the training data's name on the Hub
    validation: Evaluation | None = None


def hub_dataset(source: Any) -> str | None:
    return source if isinstance(source, str) and not Path(source).expanduser().exists() else None


def task_of(config: Any) -> str:
    return TASKS.get(head_of(config), TASKS["encoder"])[config.modality]


def citations(credit: dict[str, Any]) -> str:
    return "".join(f"\n```bibtex\n{entry}\n```\n" for entry in credit.get("citations", ()))


def carry_licence(credit: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Writes the source's licence file, if it has one, and returns what belongs in the card's metadata."""
    if "license_text" in credit:
        (folder / "LICENSE").write_text(credit["license_text"], encoding="utf-8")
    return {key: value for key, value in credit.items() if key not in ("license_text", "citations")}


def save_with_card(model: Any, processor: Any, folder: Path, name: str, facts: CardFacts) -> None:
    model.save_pretrained(folder)
    if processor is not None:
        processor.save_pretrained(folder)
    config, head, task, credit = (
        model.config,
        head_of(model.config),
        task_of(model.config),
        carry_licence(facts.credit, folder),
    )
    rows = {"Encoder parameters": f"{model.base_model.num_parameters():,}", **facts.rows}
    if "Converted from" in rows and "license" not in credit:
        rows["Licence"] = "that of the source, which does not state it in a form that could be copied"
    labels = LabelSet.of(config)
    if head == "classifier":
        more = len(labels.names) - 20
        rows["Labels"] = ", ".join(labels.names[:20]) + f" and {more:,} more" * (more > 0)
    if results := facts.validation and facts.validation.results(task):
        rows["Validation"] = describe(facts.validation.scores) + " (the checkpoint was chosen on this data)"
    rows["Versions"] = ", ".join(f"{package} {version(package)}" for package in ("hf-d2v", "transformers", "torch"))
    data = ModelCardData(
        library_name="transformers",
        pipeline_tag=task,
        tags=["data2vec", "hf-d2v"],
        datasets=facts.dataset and [facts.dataset],
        model_name=" ".join(name.split()) if results else None,
        eval_results=results or None,
        **credit,
    )
    card = ModelCard.from_template(
        data,
        template_str=files("hf_d2v.hub").joinpath("templates", "card.md").read_text(encoding="utf-8"),
        name=_as_text(name),
        facts={key: _as_text(value) for key, value in rows.items()},
        citations=citations(facts.credit),
        config=config,
        head=head,
        task=task,
        problem=labels.problem.replace("_", " "),
        multi_label=labels.problem == MULTI,
        processor=processor is not None and type(processor).__name__,
        ready=processor is not None and (head not in RECOGNISERS or hasattr(processor, "tokenizer")),
    )
    card.save(folder / "README.md")


def _as_text(value: Any) -> str:
    """Escapes what Markdown would read as markup."""
    return re.sub(r"([\\`*_\[\]<>|#&!$~])", r"\\\1", " ".join(str(value).split()))
