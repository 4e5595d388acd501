"""What a run leaves: its scores with the rows that they came from, and its model with a card."""

from dataclasses import replace

from transformers import PreTrainedModel

from ..hub.card import CardFacts
from ..hub.evaluation import Evaluation, hub_dataset
from .run import Run
from .task import Task

ON_CARD = {"max_steps", "batch_seconds", "batch_size", "learning_rate", "lr_scheduler_type", "weight_decay", "seed"}


def evaluation_of(run: Run, task: Task, scores: dict[str, float]) -> Evaluation:
    """`scores` with the rows that they are from: the validation data, or else a sample of the training data."""
    settings, data = run.settings, task.data
    sources = data.sources.validation or data.sources.training
    corpus = (data.validation or data.sample).corpus
    unreadable = {skip.name: skip.reason for skip in data.skips.known()}
    evaluation = Evaluation.of(
        scores,
        corpus.without(lambda item: unreadable.get(item.name)),
        sources[0] if len(sources) == 1 else None,
        dataset_config=settings.dataset_config,
        dataset_revision=settings.dataset_revision,
        held_out=bool(settings.eval_fraction),
        text_rules=task.text_rules,
    )
    return replace(evaluation, trained_on=corpus.trained_on if data.validation else evaluation.count)


def finish(run: Run, task: Task, model: PreTrainedModel, scores: dict[str, float] | None) -> None:
    """Leaves the model in the output folder, with its card."""
    started = "random weights" if run.start is None else run.credit.get("base_model", "a pretrained encoder")
    if run.settings.model_revision:
        started += f" (revision {run.settings.model_revision})"
    facts = {"Recipe": run.recipe.name, "Started from": started, "Training data": task.data}
    facts |= run.folder.settings.model_dump(include=ON_CARD)
    sources = task.data.sources.training
    dataset = hub_dataset(sources[0]) if len(sources) == 1 else None
    validation = evaluation_of(run, task, scores) if scores else None
    run.folder.finish(model, task.processor, CardFacts(facts, run.credit, dataset, validation))
