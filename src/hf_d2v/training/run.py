"""What pretraining and fine-tuning both start from and end with."""

import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..data.columns import Columns
from ..data.corpus import Corpus
from ..data.indexing import make_corpus
from ..data.inputs import inputs_for
from ..data.listing import Listing
from ..data.loading import list_rows
from ..data.processors import (
    adopt_tokenizer,
    complete_tokenizer,
    load_tokenizer,
    make_image_processor,
    train_tokenizer,
    vocabulary_fields,
)
from ..errors import UserError
from ..hub.card import CardFacts, Evaluation, hub_dataset
from ..hub.loading import open_model
from ..hub.publishing import check_access, publish
from ..hub.stored import Stored
from ..recipes import Recipe, load_recipe, model_values
from .hardware import Hardware
from .progress import check_trackers
from .run_data import RunData
from .run_folder import RunFolder

logger = logging.getLogger(__name__)
ON_CARD = {"max_steps", "batch_seconds", "batch_size", "learning_rate", "lr_scheduler_type", "weight_decay", "seed"}


@contextmanager
def open_run(
    task: str, name: str | Path, output_dir: str | Path, model: Any, overrides: dict[str, Any]
) -> Iterator["Run"]:
    """Holds the output folder meanwhile, and publishes it afterwards if that is wanted."""
    recipe = load_recipe(name, task, **overrides)
    settings = recipe.settings
    if getattr(settings, "keep_objective", False) and not model:
        raise UserError(f"{recipe.name} goes on from a pretrained encoder; name one with --model")
    check_trackers(settings.report_to)
    hardware, repo = Hardware(settings), settings.hub_model_id or Path(output_dir).expanduser().resolve().name
    if settings.push_to_hub:
        check_access(repo)
    with RunFolder(output_dir, task, hardware.processes) as folder:
        run = Run(recipe, hardware, folder, model)
        if run.start and run.start.processor and "tokenizer_name" in overrides and not run.start_is_gone:
            raise UserError(f"{model} has a tokenizer of its own; leave out --tokenizer_name")
        yield run
    if settings.push_to_hub and hardware.processes.is_main:
        logger.info("Pushed to %s.", publish(folder.path, repo, private=settings.hub_private_repo))


class Run:
    def __init__(self, recipe: Recipe, hardware: Hardware, folder: RunFolder, model: Any) -> None:
        self.recipe, self.settings, self.hardware, self.folder = recipe, recipe.settings, hardware, folder
        # What a run started from may have been pruned or moved since, and its checkpoint has all that is needed.
        self.start_is_gone = bool(model and folder.step and Stored(model).is_gone(folder.record["identity"]["start"]))
        self.start = (
            open_model(folder.checkpoints.path(folder.step) if self.start_is_gone else model) if model else None
        )
        self.credit = self.start.credit if self.start else {}
        self.config = recipe.config_to_go_on(self.start.config) if self.start else recipe.config()
        self._as_given = model_values(self.config)  # before the data has set vocabulary and labels

    def list_rows(self, data: Any, eval_data: Any, **needs: Any) -> list[list[tuple[str, Listing]]]:
        """Of each source of the training data, and of the validation data if there is any."""
        settings, sources = self.settings, list(data) if isinstance(data, list | tuple) else [data]
        if not sources or len(settings.data_weights) not in (0, len(sources)):
            raise UserError(f"--data_weights needs one number for each --data, of which there are {len(sources)}")
        parts = [(sources, settings.split, "train")]
        if eval_data is not None or settings.eval_split:
            if settings.eval_fraction:
                raise UserError("give either --eval_fraction or validation data, not both")
            parts.append((sources if eval_data is None else [eval_data], settings.eval_split, "validation"))
        # For the card. A part that is held out is no split of a public data set, and neither is a mixture.
        self._sources = [None if not part or part[1:] else part[0] for part in (sources, parts[1:] and parts[1][0])]
        options = {"columns": Columns.of(settings), **settings.model_dump(include={"dataset_config", "data_dir"})}
        return [
            [list_rows(x, self.recipe.modality, split=split, default_split=kind, **options, **needs) for x in part]
            for part, split, kind in parts
        ]

    def corpora(self, data: Any, eval_data: Any, **needs: bool) -> list[Corpus]:
        modality, transcribed = self.recipe.modality, needs.get("transcribed", False)
        return [
            self.long_enough(Corpus.joined([make_corpus(*source, modality, transcribed) for source in part]))
            for part in self.list_rows(data, eval_data, **needs)
        ]

    def long_enough(self, corpus: Corpus) -> Corpus:
        least = getattr(self.settings, "min_seconds", 0)
        reason = f"shorter than --min_seconds {least:g}"
        return corpus.without(lambda item: reason if item.size < least else None)

    def usable(self, corpora: Sequence[Corpus]) -> list[Corpus]:
        """With the skipped items accounted for, and the validation part held out if it is to be."""
        settings = self.settings
        kept = [corpus.account(settings.max_skipped_fraction) for corpus in corpora]
        return list(kept[0].hold_out(settings.eval_fraction, settings.seed)) if settings.eval_fraction else kept

    def inputs(self, texts: Iterable[list[str]] = ()) -> Any:
        """With the preprocessor that will be saved. `texts` are read only if a tokenizer is to be trained."""
        config, inherited = self.config, self.start.processor if self.start else None
        if config.modality == "vision":
            return inputs_for(config, make_image_processor(config.image_size, self.settings.eval_crop_ratio, inherited))
        return inputs_for(config, self._tokenizer(inherited, texts) if config.modality == "text" else None)

    def _tokenizer(self, tokenizer: Any, texts: Iterable[list[str]]) -> Any:
        config, name = self.config, self.settings.tokenizer_name
        if self.start is None:
            if self.folder.checkpoint or name:
                tokenizer = complete_tokenizer(load_tokenizer(self.folder.checkpoint or name))
            else:
                tokenizer = train_tokenizer(texts, config.vocab_size)
            config.update(vocabulary_fields(tokenizer))
        elif tokenizer is None and name:
            tokenizer = adopt_tokenizer(load_tokenizer(name), config, self.start)
        elif tokenizer is None:
            raise UserError(f"{self.start} has no tokenizer; name the one it was trained with in --tokenizer_name")
        tokenizer.model_max_length = min(self.settings.max_length, config.max_tokens)
        return tokenizer

    def begin(self, data: RunData) -> bool:
        """Fixes the length of the run and checks it against what the folder holds. False if it has finished."""
        self.settings = settings = self.settings.in_steps(data.plan.steps_per_epoch)
        self.head_only_steps = settings.count(settings.head_only_steps) if self.start else 0
        folder, inputs = self.folder, {"start": self.start and self.start.stored.fingerprint(), **self._as_given}
        if self.start_is_gone:
            earlier = folder.record["identity"]
            inputs = {name: x if name in self.recipe.model else earlier.get(name, x) for name, x in inputs.items()}
        unchecked = (*data.identity, "data_weights") if getattr(settings, "allow_data_change", False) else ()
        self.same_data = folder.record.get("identity", {}).get("data") == data.identity["data"]
        folder.record["credit"] = self.credit  # for whoever takes a checkpoint from this run
        folder.identify(settings, unchecked, task=self.recipe.task, **data.identity, **inputs)
        if not folder.finished:
            data.screen()
        return folder.begin(lambda: data.skips.start(resuming=bool(folder.step)))

    def fit(self, model: Any, data: RunData, collator: Any, title: str) -> int:
        """Puts the model on its device, and returns how many micro-batches each process takes for a step.

        On the same hardware a resumed run keeps that number, on which its dropout and rounding depend.
        """
        settings, hardware, processes = self.settings, self.hardware, self.hardware.processes
        model.to(hardware.device)
        setup = processes.on_main(lambda: f"{hardware}, checkpointing {settings.gradient_checkpointing}")
        earlier = self.folder.record.get("micro_batches", {}) if self.folder.step and self.same_data else {}
        accumulation = settings.gradient_accumulation_steps or (not settings.micro_batch and earlier.get(setup))
        if not accumulation:
            size = settings.micro_batch or (
                data.largest_size * hardware.examples_that_fit(model, collator([data.largest()] * 2))
            )
            accumulation = processes.most(math.ceil(data.step_size / processes.count / size))
        hardware.prepare(model)
        self.folder.update_record(micro_batches={setup: accumulation})
        step, parts = data.amount(data.step_size), accumulation * processes.count
        split = f", in {parts} micro-batches" * (parts > 1)
        logger.info("%s on %s, on %s: %s a step%s.", title, data, hardware, step, split)
        return accumulation

    def finish(self, model: Any, processor: Any, data: RunData, scores: dict[str, float] | None = None) -> None:
        credit = self.credit
        started = "random weights" if self.start is None else credit.get("base_model", "a pretrained encoder")
        facts = {"Recipe": self.recipe.name, "Started from": started, "Training data": data}
        source, held = self._sources
        split, subset = self.settings.eval_split or "validation", self.settings.dataset_config
        validation = Evaluation(scores, hub_dataset(held), split, subset) if scores else None
        card = CardFacts(facts | self.settings.model_dump(include=ON_CARD), credit, hub_dataset(source), validation)
        self.folder.finish(model, processor, card)
