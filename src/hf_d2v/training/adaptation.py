"""Fits a recipe's values to the model that a run starts from, and to the run's length."""

import logging
from typing import Any

from ..errors import UserError
from ..hub.saved import SavedModel
from ..models.configuration import D2VConfig
from ..models.heads import HEADS
from ..recipes import Recipe, load_recipe
from ..recipes.settings import Finetune, Settings

logger = logging.getLogger(__name__)
MUCH_LARGER = 3  # times the depth and width that a recipe was made for. Large is 2.7 times Base


def for_larger_model(recipe: Recipe, start: D2VConfig) -> dict[str, Any]:
    """The settings to change so that a recipe for a small encoder does not wreck a much larger, pretrained one.

    Adam moves each weight by about the rate, and those moves add up over the width and the depth. So the encoder's
    rate falls by their product, which takes the tiny recipes to about the published rates of Base and Large.
    """
    settings = recipe.settings
    if not isinstance(settings, Finetune) or not settings.architecture or settings.freeze_encoder:
        return {}
    own = load_recipe(settings.architecture, "pretrain").config()
    ratio = (start.num_hidden_layers * start.hidden_size) / (own.num_hidden_layers * own.hidden_size)
    if ratio < MUCH_LARGER or "learning_rate" in recipe.chosen:
        return {}

    changes = {"learning_rate": float(f"{settings.learning_rate / ratio:.3g}")}
    if settings.head_learning_rate is None:
        changes["head_learning_rate"] = settings.learning_rate
    if not {"freeze_feature_encoder", "feature_grad_mult"} & recipe.chosen.keys():
        changes["freeze_feature_encoder"] = True
    return changes


def adapted_settings(recipe: Recipe, start: D2VConfig | None, recorded: dict[str, Any]) -> Settings:
    """The settings to run with. `recorded` is the identity of the run that is being resumed, or empty."""
    settings = recipe.settings
    changes = for_larger_model(recipe, start) if start else {}
    if recorded.get("learning_rate") == settings.learning_rate:  # it began at the recipe's own rate
        changes = {}
    if changes:
        message = "%s is made for a far smaller encoder, so this one learns at %g, not %g. --learning_rate sets a rate."
        logger.info(message, recipe.name, changes["learning_rate"], settings.learning_rate)
    return settings.model_copy(update=changes)


def check_phases(settings: Settings, has_model: bool) -> None:
    """Refuses phases that do not fit into the run, whose length must be in steps by now."""
    total = settings.max_steps or 0
    advice = "lower it, or give a share of the run such as 0.1"
    trains_encoder = not (isinstance(settings, Finetune) and settings.freeze_encoder)
    if has_model and trains_encoder and settings.head_only_steps >= total:
        raise UserError(
            f"head_only_steps {settings.head_only_steps:g} covers all {total} steps, so the encoder would never learn; "
            f"{advice}. In fine-tuning, --freeze_encoder trains only the head"
        )
    if settings.warmup_steps > total:
        raise UserError(
            f"warmup_steps {settings.warmup_steps:g} is longer than the run of {total} steps, so the rate would never "
            f"reach its peak; {advice}"
        )
    if settings.hold_steps > total:
        raise UserError(f"hold_steps {settings.hold_steps:g} is longer than the run of {total} steps; {advice}")


def count_head_only_steps(settings: Settings, step: int, earlier: int | None) -> int:
    """How many steps train only the head. `earlier` is what the run had before it was resumed at `step`."""
    if earlier is not None and step > earlier:  # a run that is made longer does not stop its encoder again
        return earlier
    count = round(settings.count(settings.head_only_steps))
    if settings.head_only_steps < 1:  # a share of a very short run may round up to all of it
        return min(count, (settings.max_steps or 1) - 1)
    return count


def report_left_out(start: SavedModel, head: str) -> None:
    """Says so if the starting model has a trained head that a model with `head` has no place for."""
    if set(HEADS[start.head].output_layers) <= set(HEADS[head].output_layers):
        return
    if head == "pretraining":
        advice = "Pretraining gives an encoder; `hf-d2v finetune` puts a head on it afterwards"
    else:
        advice = f"This recipe trains a {HEADS[head].title}"
    logger.warning("The %s of %s is left out. %s.", HEADS[start.head].title, start, advice)
