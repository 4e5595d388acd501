"""Saves a model with its preprocessor and a card that says how it was made."""

import re
from dataclasses import dataclass, field
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from typing import Any, cast

from huggingface_hub import ModelCard, ModelCardData

from ..data.labels.label_set import LabelSet
from ..data.text.text_rules import TextRules
from ..data.text.vocabulary import tokenizer_of
from ..modalities import MODALITIES
from ..models.classification import MULTI
from ..models.heads import HEADS, RECOGNISERS
from ..models.registry import head_of
from .evaluation import Evaluation

PLACEHOLDER = 'repository = "MODEL"  # this folder or repository'


@dataclass(frozen=True)
class CardFacts:
    rows: dict[str, Any]
    credit: dict[str, Any] = field(default_factory=dict)
    dataset: str | None = None  # the training data's name on the Hub
    validation: Evaluation | None = None


def task_of(config: Any) -> str:
    """The Hub's name for the pipeline that runs a saved model."""
    head, modality = head_of(config), MODALITIES[config.modality]
    return HEADS[head].pipeline_tag or (modality.classifier_tag if head == "classifier" else modality.encoder_tag)


def citations(credit: dict[str, Any]) -> str:
    return "".join(f"\n```bibtex\n{entry}\n```\n" for entry in credit.get("citations", ()))


def carry_licence(credit: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Writes the source's licence file, if it has one, and returns what belongs in the card's metadata."""
    if "license_text" in credit:
        (folder / "LICENSE").write_text(credit["license_text"], encoding="utf-8")
    return {key: value for key, value in credit.items() if key not in ("license_text", "citations")}


def language_of(processor: Any) -> str | None:
    """The BCP 47 tag that a recogniser was trained with."""
    tokenizer = tokenizer_of(processor)
    return TextRules.of(tokenizer).language if tokenizer else None


def language_fields(processor: Any) -> dict[str, Any]:
    """The language as a card's metadata. The Hub takes only a bare ISO 639 code as `language`."""
    tag = language_of(processor)
    if not tag:
        return {}
    code = tag.partition("-")[0].lower()
    return {"language": [code]} if tag.lower() == code else {"language": [code], "language_bcp47": [tag]}


def add_evaluation(card: ModelCard, evaluation: Evaluation, task: str, name: str) -> None:
    """Adds scores to a card's text, and to its metadata in place of earlier ones on the same data."""
    new = evaluation.results(task)
    replaced = {result.unique_identifier for result in new}
    data = cast(ModelCardData, card.data)
    earlier = [result for result in data.eval_results or [] if result.unique_identifier not in replaced]
    data.eval_results = earlier + new or None
    data.model_name = data.model_name or name
    card.text = f"{card.text.rstrip()}\n\n## Evaluation\n\n{_as_text(evaluation)}.\n"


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
        rows["Labels"] = ", ".join(labels.names[:20])
        if len(labels.names) > 20:
            rows["Labels"] += f" and {len(labels.names) - 20:,} more"
    if language := language_of(processor):
        rows["Language"] = language
    if results := facts.validation and facts.validation.results(task):
        rows["Scores"] = f"{facts.validation}. The checkpoint was chosen on these rows"
    rows["Versions"] = ", ".join(f"{package} {version(package)}" for package in ("hf-d2v", "transformers", "torch"))
    data = ModelCardData(
        library_name="transformers",
        pipeline_tag=task,
        tags=["data2vec", "hf-d2v"],
        datasets=facts.dataset and [facts.dataset],
        model_name=" ".join(name.split()) if results else None,
        eval_results=results or None,
        **credit,
        **language_fields(processor),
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
        ready=processor is not None and (head not in RECOGNISERS or tokenizer_of(processor) is not None),
    )
    card.save(folder / "README.md")


def _as_text(value: Any) -> str:
    """Escapes what Markdown would read as markup."""
    return re.sub(r"([\\`*_\[\]<>|#&!$~])", r"\\\1", " ".join(str(value).split()))
