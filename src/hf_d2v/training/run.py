"""What pretraining and fine-tuning both start from and end with."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ..data.columns import Columns
from ..data.corpus import Corpus
from ..data.inputs import inputs_for
from ..data.packing import chunks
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
from ..recipes import load_recipe, model_values
from .hardware import Hardware
from .progress import check_trackers
from .run_data import RunData
from .run_folder import RunFolder

logger = logging.getLogger(__name__)
ON_CARD = {"max_steps", "batch_seconds", "batch_size", "learning_rate", "lr_scheduler_type", "weight_decay", "seed"}


class Run:
    def __init__(
        self, task: str, recipe: str | Path, output_dir: str | Path, model: Any, overrides: dict[str, Any]
    ) -> None:
        self.recipe = load_recipe(recipe, task, **overrides)
        self.settings = settings = self.recipe.settings
        if getattr(settings, "keep_objective", False) and not model:
            raise UserError(f"{self.recipe.name} goes on from a pretrained encoder; name one with --model")
        check_trackers(settings.report_to)
        self.hardware, self.folder = Hardware(settings), RunFolder(output_dir)
        self.repo = settings.hub_model_id or self.folder.path.resolve().name
        if settings.push_to_hub:
            check_access(self.repo)
        self.start = open_model(model) if model else None
        self.credit = self.start.credit if self.start else {}
        self.config = self.recipe.config_to_go_on(self.start.config) if self.start else self.recipe.config()
        if self.start and self.start.processor and "tokenizer_name" in overrides:
            raise UserError(f"{model} has a tokenizer of its own; leave out --tokenizer_name")
        self._as_given = model_values(self.config)  # before the data has set vocabulary and labels

    def read(self, reader: Callable[..., Any], data: Any, eval_data: Any, **needs: bool) -> list[Any]:
        """What `reader` makes of the training data, and of the validation data if there is any."""
        settings = self.settings
        parts = [(data, settings.split, "train")]
        if eval_data is not None or settings.eval_split:
            if settings.eval_fraction:
                raise UserError("give either --eval_fraction or validation data, not both")
            parts.append((data if eval_data is None else eval_data, settings.eval_split, "validation"))
        # A part that is held out is no split of a public data set.
        self._sources = data, parts[1][0] if parts[1:] else None
        options = {
            "columns": Columns.of(settings),
            "dataset_config": settings.dataset_config,
            "data_dir": settings.data_dir,
        }
        return [
            reader(source, modality=self.recipe.modality, split=split, default_split=default, **options, **needs)
            for source, split, default in parts
        ]

    def usable(self, corpora: Sequence[Corpus]) -> list[Corpus]:
        """Without what is too short, and with the validation part held out if it is to be."""
        settings, least = self.settings, getattr(self.settings, "min_seconds", 0)
        reason = f"shorter than --min_seconds {least:g}"
        kept = [c.without(lambda item: reason if item.size < least else None) for c in corpora]
        kept = [corpus.account(settings.max_skipped_fraction) for corpus in kept]
        return list(kept[0].hold_out(settings.eval_fraction, settings.seed)) if settings.eval_fraction else kept

    def inputs(self, *texts: Sequence[Any]) -> Any:
        """With the preprocessor that will be saved. `texts` are columns that a tokenizer may be trained on."""
        config, inherited = self.config, self.start.processor if self.start else None
        if config.modality == "vision":
            return inputs_for(config, make_image_processor(config.image_size, self.settings.eval_crop_ratio, inherited))
        return inputs_for(config, self._tokenizer(inherited, texts) if config.modality == "text" else None)

    def _tokenizer(self, tokenizer: Any, texts: Sequence[Sequence[Any]]) -> Any:
        config, name = self.config, self.settings.tokenizer_name
        if self.start is None:
            if self.folder.checkpoint or name:
                tokenizer = complete_tokenizer(load_tokenizer(self.folder.checkpoint or name))
            else:
                tokenizer = train_tokenizer(chunks(*texts), config.vocab_size)
            config.update(vocabulary_fields(tokenizer))
        elif tokenizer is None and name:
            tokenizer = adopt_tokenizer(load_tokenizer(name), config, self.start)
        elif tokenizer is None:
            raise UserError(f"{self.start} has no tokenizer; name the one it was trained with in --tokenizer_name")
        tokenizer.model_max_length = min(self.settings.max_length, config.max_tokens)
        return tokenizer

    def identify(self, data: RunData) -> None:
        """Fixes the length of the run, and checks it against what the folder holds."""
        self.settings = self.settings.in_steps(data.plan.steps_per_epoch)
        start = self.start and self.start.stored.fingerprint()
        self.folder.record["credit"] = self.credit  # for whoever takes a checkpoint from this run
        self.folder.identify(self.settings, task=self.recipe.task, start=start, **data.identity(), **self._as_given)

    def finish(self, model: Any, processor: Any, data: RunData, scores: dict[str, float] | None = None) -> None:
        credit = self.credit
        started = "random weights" if self.start is None else credit.get("base_model", "a pretrained encoder")
        facts = {"Recipe": self.recipe.name, "Started from": started, "Training data": data}
        source, held = self._sources
        split, subset = self.settings.eval_split or "validation", self.settings.dataset_config
        validation = Evaluation(scores, hub_dataset(held), split, subset) if scores else None
        card = CardFacts(facts | self.settings.model_dump(include=ON_CARD), credit, hub_dataset(source), validation)
        self.folder.finish(model, processor, card)

    def share(self) -> None:
        if self.settings.push_to_hub and self.hardware.state.is_main_process:
            logger.info("Pushed to %s.", publish(self.folder.path, self.repo, private=self.settings.hub_private_repo))
