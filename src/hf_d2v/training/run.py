"""What pretraining and fine-tuning both start from and end with."""

import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..data.audio.waveforms import measure_audio
from ..data.corpus import Corpus
from ..data.indexing.index import make_corpus
from ..data.readers.listing import Listing
from ..data.splits.overlap import content_keys, find_overlap, refuse_overlap
from ..errors import UserError
from ..hub.card import CardFacts
from ..hub.destination import check_access
from ..hub.evaluation import Evaluation, hub_dataset
from ..hub.loading import open_model
from ..hub.publishing import publish
from ..hub.saved import SavedModel
from ..hub.stored import Stored
from ..hub.training_keys import keep_training_keys, training_keys
from ..recipes import Recipe, load_recipe, model_values
from ..recipes.applicability import Command, Unread, unread_by_recipe, unread_by_start
from ..recipes.settings import MAY_CHANGE
from .adaptation import adapted_settings, check_phases, count_head_only_steps, report_left_out
from .hardware import Hardware
from .memory import examples_that_fit
from .migration import hold_out_as_in_0_3, measure_as_in_0_3, phases_as_in_0_3
from .progress import check_trackers
from .run_data import RunData
from .run_folder import RunFolder
from .run_sources import RunSources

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
    hardware = Hardware(settings)
    with RunFolder(output_dir, task, hardware.processes) as folder:
        run = Run(recipe, hardware, folder, model)
        yield run
    if settings.push_to_hub and hardware.processes.is_main:
        url = publish(folder.path, run.repo, settings.hub_private_repo, overwrite=settings.hub_overwrite)
        logger.info("Pushed to %s.", url)


class Run:
    """A recipe, the model that it starts from, the hardware and the output folder."""

    def __init__(self, recipe: Recipe, hardware: Hardware, folder: RunFolder, model: Any) -> None:
        self.recipe, self.hardware, self.folder, self._model_name = recipe, hardware, folder, model
        has_progress = folder.step or folder.record.get("finished_at")
        self.recorded: dict[str, Any] = folder.record["identity"] if has_progress else {}

        # What a run started from may have been pruned or moved since, and its checkpoint has all that is needed.
        self.start_is_gone = bool(model and folder.step and Stored(model).is_gone(self.recorded["start"]))
        self.start: SavedModel | None = None
        if self.start_is_gone:
            self.start = open_model(folder.checkpoints.path(folder.step))
        elif model:
            self.start = open_model(model, recipe.settings.model_revision)
        self.credit = self.start.credit if self.start else {}
        self.config = recipe.config_to_go_on(self.start.config) if self.start else recipe.config()
        self._as_given = model_values(self.config)  # before the data has set vocabulary and labels

        settings: Any = adapted_settings(recipe, self.start.config if self.start else None, self.recorded)
        if folder.began_in_0_3:
            settings = settings.model_copy(update=phases_as_in_0_3(recipe, self.recorded))
        flags = [name for name, choice in recipe.chosen.items() if choice.file is None]
        self.settings = folder.resumed_settings(settings, flags)
        self.repo = settings.hub_model_id or folder.path.resolve().name
        self.text_rules: str | None = None  # in words. A recogniser's task sets them
        self._leaked = 0  # validation rows that are also trained on, which only release 0.3 allowed

    def refuse(self, unread: Unread, flags_only: bool = False) -> None:
        """Raises if the user chose one of these options. Those that define a resumed run were settled at its start."""
        for name, choice in self.recipe.chosen.items():
            is_settled = bool(self.recorded) and name not in MAY_CHANGE
            if is_settled or (flags_only and choice.file):
                continue
            try:
                choice.refuse_if_in(unread)
            except UserError as refusal:
                if not self.folder.began_in_0_3:
                    raise
                logger.warning("%s.", refusal)  # that release accepted it, and its command must still resume

    def list_rows(self, data: Any, eval_data: Any, **needs: bool) -> list[list[tuple[str, Listing]]]:
        """Checks the command, then lists each source of the training data, and of the validation data if any."""
        began_unvalidated = bool(self.recorded) and not self.recorded.get("validation data")
        self.sources = RunSources.of(data, eval_data, self.settings, take_own_validation=not began_unvalidated)
        self._check_options()
        if self.settings.push_to_hub:
            access = self.repo, self.folder.path, self.settings.hub_private_repo, self.settings.hub_overwrite
            self.hardware.processes.on_main(lambda: check_access(*access))
        parts = self.sources.list_rows(self.recipe.modality, **needs)
        for unread in self.sources.unread_options(parts):
            self.refuse(unread)
        return parts

    def _check_options(self) -> None:
        head, start = self.recipe.head, self.start
        command = Command(
            sources=len(self.sources.training),
            has_model=start is not None,
            has_tokenizer=start is not None and self.config.modality == "text" and start.processor is not None,
            has_validation=bool(self.sources.validation or self.settings.eval_fraction),
            processes=self.hardware.processes.count,
        )
        for unread in unread_by_recipe(head, self.settings, self.config, command):
            self.refuse(unread)
        for unread in unread_by_start(head, self.config, command):
            self.refuse(unread, flags_only=True)
        if self.recipe.task == "finetune" and not self.folder.began_in_0_3:
            self.refuse(Unread("allow_data_change", "in fine-tuning; start a new run from a checkpoint with --model"))

    def corpora(self, data: Any, eval_data: Any, **needs: bool) -> list[Corpus]:
        """The training data and, if there is any, the validation data."""
        transcribed = needs.get("transcribed", False)
        return [
            Corpus.joined([self.corpus(name, listing, transcribed) for name, listing in part])
            for part in self.list_rows(data, eval_data, **needs)
        ]

    def corpus(self, name: str, listing: Listing, transcribed: bool = False) -> Corpus:
        """The rows of one source, without the clips that are too short."""
        channel, least = getattr(self.settings, "channel", None), getattr(self.settings, "min_seconds", 0)
        measure = measure_as_in_0_3 if self.folder.began_in_0_3 else measure_audio
        corpus = make_corpus(name, listing, self.recipe.modality, transcribed, channel, measure_recording=measure)
        reason = f"shorter than --min_seconds {least:g}"
        return corpus.without(lambda item: reason if item.size < least else None)

    def usable(self, corpora: Sequence[Corpus]) -> list[Corpus]:
        """With the skipped items accounted for, and a validation part that shares nothing with the training part."""
        settings = self.settings
        kept = [corpus.account(settings.max_skipped_fraction) for corpus in corpora]
        if self.folder.began_in_0_3:
            return self._split_as_in_0_3(kept)
        if settings.eval_fraction:
            return list(kept[0].hold_out(settings.eval_fraction, settings.seed))
        if len(kept) > 1:
            kept[0] = refuse_overlap(kept[0], kept[1], settings.drop_overlap)
        return kept

    def _split_as_in_0_3(self, corpora: list[Corpus]) -> list[Corpus]:
        """The parts that the run began with. It is too late to part them if they overlap, so its scores say so."""
        if self.settings.eval_fraction:
            corpora = list(hold_out_as_in_0_3(corpora[0], self.settings.eval_fraction, self.settings.seed))
        if len(corpora) > 1:
            self._leaked = int((find_overlap(content_keys(corpora[1]), content_keys(corpora[0])) >= 0).sum())
        if self._leaked:
            logger.warning("%d of this run's validation rows are also in its training data.", self._leaked)
        return corpora

    def begin(self, data: RunData) -> bool:
        """Fixes the length of the run and checks it against what the folder holds. False if it has finished."""
        self.settings = settings = self.settings.in_steps(data.plan.steps_per_epoch)
        folder = self.folder
        if not self.recorded:
            check_phases(settings, has_model=self.start is not None)
        earlier = folder.record.get("head_only_steps")
        self.head_only_steps = count_head_only_steps(settings, folder.step, earlier) if self.start else 0

        inputs = {"start": self.start and self.start.stored.fingerprint(), **self._as_given}
        if self.start_is_gone:
            inherited = inputs.keys() - self.recipe.model.keys()
            inputs |= {name: value for name, value in self.recorded.items() if name in inherited}
        unchecked = (*data.identity, "data_weights") if settings.allow_data_change else ()
        self.same_data = folder.record.get("identity", {}).get("data") == data.identity["data"]
        folder.record["credit"] = self.credit  # for whoever takes a checkpoint from this run
        folder.record["head_only_steps"] = self.head_only_steps
        folder.identify(settings, unchecked, task=self.recipe.task, **data.identity, **inputs)
        if not folder.finished:
            data.screen()
        if not folder.begin(lambda: self._on_start(data)):
            return False

        if self.start and not folder.step:
            report_left_out(self.start, self.recipe.head)
        if data.validation or self.recipe.task == "finetune":
            folder.describe_scores("eval" if data.validation else "eval_train", self.evaluation({}, data))
        return True

    def _on_start(self, data: RunData) -> None:
        """Called on the main process, once the folder is its own."""
        data.skips.start(resuming=bool(self.folder.step))
        if self.recipe.task == "finetune" and (not self.folder.step or training_keys(self.folder.path) is None):
            keep_training_keys(self.folder.path, content_keys(data.train.corpus), self._model_name)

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
            needed = self._micro_batches_needed(model, data, collator)
            accumulation = processes.most(math.ceil(needed / processes.count))
        hardware.prepare(model)
        self.folder.update_record(micro_batches={setup: accumulation})
        step, parts = data.amount(data.step_size), accumulation * processes.count
        split = f", in {parts} micro-batches" * (parts > 1)
        logger.info("%s on %s, on %s: %s a step%s.", title, data, hardware, step, split)
        return accumulation

    def _micro_batches_needed(self, model: Any, data: RunData, collator: Any) -> int:
        """For a step, over all processes: by the size that the user gave, or else by the memory."""
        if self.settings.micro_batch:
            return math.ceil(data.step_size / self.settings.micro_batch)
        largest, most = data.largest(), math.ceil(data.step_size / data.largest_size)
        fitting = examples_that_fit(model, self.hardware, lambda count: collator([largest] * count), most)
        return data.micro_batches_needed(fitting)

    def evaluation(self, scores: dict[str, float], data: RunData) -> Evaluation:
        """`scores` with the rows that they are from: the validation data, or else a sample of the training data."""
        settings = self.settings
        sources = self.sources.validation or self.sources.training
        corpus = (data.validation or data.sample).corpus
        unreadable = {skip.name: skip.reason for skip in data.skips.known()}
        evaluation = Evaluation.of(
            scores,
            corpus.without(lambda item: unreadable.get(item.name)),
            sources[0] if len(sources) == 1 else None,
            dataset_config=settings.dataset_config,
            dataset_revision=settings.dataset_revision,
            held_out=bool(settings.eval_fraction),
            text_rules=self.text_rules,
        )
        return replace(evaluation, trained_on=self._leaked if data.validation else evaluation.count)

    def finish(self, model: Any, processor: Any, data: RunData, scores: dict[str, float] | None = None) -> None:
        """Leaves the model in the output folder, with its card."""
        started = "random weights" if self.start is None else self.credit.get("base_model", "a pretrained encoder")
        if self.settings.model_revision:
            started += f" (revision {self.settings.model_revision})"
        facts = {"Recipe": self.recipe.name, "Started from": started, "Training data": data}
        facts |= self.settings.model_dump(include=ON_CARD)
        sources = self.sources.training
        dataset = hub_dataset(sources[0]) if len(sources) == 1 else None
        validation = self.evaluation(scores, data) if scores else None
        self.folder.finish(model, processor, CardFacts(facts, self.credit, dataset, validation))
