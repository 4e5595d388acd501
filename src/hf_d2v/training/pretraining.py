"""Sets up a pretraining run from a recipe."""

from pathlib import Path
from typing import Any

from transformers import set_seed

from ..data.vocabulary import make_feature_extractor
from ..hub.loading import fingerprint, load_config, load_model
from ..models.modeling_audio import D2VAudioForPreTraining
from ..recipes import load_recipe
from .hardware import Hardware
from .loop import PretrainingLoop
from .progress import check_trackers
from .run_data import RunData
from .run_folder import RunFolder


def pretrain(
    recipe: str | Path,
    data: Any,
    output_dir: str | Path,
    model: str | Path | None = None,
    eval_data: Any = None,
    **overrides: Any,
) -> None:
    """Pretrains by `recipe` and leaves the model in `output_dir`. The same call again resumes.

    `model` is a saved model to start from, which keeps its architecture. `overrides` replace the recipe's values.
    """
    loaded = load_recipe(recipe, "pretrain", **overrides)
    settings = loaded.settings
    check_trackers(settings.report_to)
    hardware = Hardware(settings)
    folder = RunFolder(output_dir, settings)
    config = loaded.config_to_go_on(load_config(model)) if model else loaded.config()
    run_data = RunData(data, eval_data, settings, folder.path, config.sampling_rate)
    folder.identify(config, task="pretrain", start=model and fingerprint(model), **run_data.identity())

    set_seed(settings.seed)
    if folder.checkpoint:
        network = load_model(D2VAudioForPreTraining, folder.checkpoint, config)
    elif model:
        network = load_model(
            D2VAudioForPreTraining, model, config, may_lack=("teacher.", "predictor.", "d2v.mask_token")
        )
        network.teacher.copy_from(network.d2v)
        network.teacher.num_updates.zero_()  # the decay schedule starts again with the rate's
    else:
        network = D2VAudioForPreTraining(config)
    if config.feature_grad_mult == 0:
        network.freeze_feature_encoder()

    with folder.claim():
        if not folder.finished:
            PretrainingLoop(network, settings, run_data, folder, hardware).run()
            facts = {"Recipe": loaded.name, "Steps": settings.max_steps, "Audio": run_data, "Seed": settings.seed}
            folder.finish(network, make_feature_extractor(config.sampling_rate), facts)
