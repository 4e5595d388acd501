"""The image processor or tokenizer that a run trains with, and saves beside its model."""

from collections.abc import Iterable
from typing import Any

from ..data.inputs import Inputs, inputs_for
from ..data.processors import (
    adopt_tokenizer,
    complete_tokenizer,
    load_tokenizer,
    make_image_processor,
    train_tokenizer,
    vocabulary_fields,
)
from ..errors import UserError
from ..hub.saved import read_image_processor
from ..hub.stored import Stored
from ..recipes.applicability import Unread
from .run import Run


def make_inputs(run: Run, texts: Iterable[list[str]] = (), new_head: bool = False) -> Inputs:
    """How the run's examples become batches. `texts` are read only if a tokenizer is to be trained."""
    if run.config.modality == "vision":
        return inputs_for(run.config, _image_processor(run, new_head))
    if run.config.modality == "text":
        return inputs_for(run.config, _tokenizer(run, texts))
    return inputs_for(run.config)


def row_length(run: Run) -> int:
    """How many tokens a training text or a packed row may have."""
    return min(run.settings.max_length, run.config.max_tokens)


def _image_processor(run: Run, new_head: bool) -> Any:
    """A model that is trained further keeps its own. A new head gets the centre crop that suits its training crops."""
    if run.folder.checkpoint:
        return read_image_processor(Stored(run.folder.checkpoint), "Bit")
    start, side = run.start, run.config.image_size
    inherited = start.processor if start else None
    asked_for_another = "eval_crop_ratio" in run.recipe.chosen or (start and side != start.config.image_size)
    if inherited and not new_head and not asked_for_another:
        return inherited
    return make_image_processor(side, run.settings.eval_crop_ratio, inherited)


def _tokenizer(run: Run, texts: Iterable[list[str]]) -> Any:
    config, start, name = run.config, run.start, run.settings.tokenizer_name
    if start is None:
        if run.folder.checkpoint or name:
            tokenizer = complete_tokenizer(load_tokenizer(run.folder.checkpoint or name))
        else:
            tokenizer = train_tokenizer(texts, config.vocab_size)
        config.update(vocabulary_fields(tokenizer))
    elif start.processor is not None:
        tokenizer = start.processor
    elif name:
        tokenizer = adopt_tokenizer(load_tokenizer(name), config, start)
    else:
        raise UserError(f"{start} has no tokenizer; name the one it was trained with in --tokenizer_name")

    if run.settings.max_length > config.max_tokens:
        run.refuse(Unread("max_length", f"above the {config.max_tokens} tokens that the model has positions for"))
    limit = row_length(run)
    if start and run.recipe.task == "pretrain":  # shorter rows do not undo what the model has learned of long ones
        limit = max(limit, min(tokenizer.model_max_length, config.max_tokens))
    tokenizer.model_max_length = limit
    return tokenizer
