"""Sets up a pretraining run from a recipe."""

from pathlib import Path
from typing import Any

from transformers import set_seed

from ..data.loading import list_rows, load_corpus
from ..data.packing import pack
from ..errors import UserError
from ..hub.loading import open_model
from ..models.registry import model_classes
from .loop import PretrainingLoop
from .run import Run
from .run_data import RunData


def pretrain(
    recipe: str | Path,
    data: Any,
    output_dir: str | Path,
    model: str | Path | None = None,
    eval_data: Any = None,
    **overrides: Any,
) -> None:
    """Pretrains by `recipe` and leaves the model in `output_dir`. The same call again resumes.

    `model` is a model to start from, which keeps its architecture. `overrides` replace the recipe's values.
    """
    run = Run("pretrain", recipe, output_dir, model, overrides)
    if not run.config.is_transformer:
        raise UserError("a crnn is not pretrained; train it from scratch with `hf-d2v finetune`")
    run_data = _read(run, data, eval_data)
    run.identify(run_data)
    with run.folder.claim(run_data.skips.start):
        if not run.folder.finished:
            set_seed(run.settings.seed)
            network = _network(run)
            PretrainingLoop(network, run, run_data).run()
            run.finish(network, run_data.inputs.processor, run_data)
    run.share()


def _read(run: Run, data: Any, eval_data: Any) -> RunData:
    if run.config.modality == "text":
        parts = [(name, list(listing.cells.values())) for name, listing in run.read(list_rows, data, eval_data)]
        inputs = run.inputs(*parts[0][1])
        corpora = [pack(*part, inputs.processor, run.config, inputs.processor.model_max_length) for part in parts]
    else:
        corpora, inputs = run.read(load_corpus, data, eval_data), run.inputs()
    return RunData(run.usable(corpora), inputs, run.settings, run.folder.path)


def _network(run: Run) -> Any:
    config, model_class = run.config, model_classes(run.config)["pretraining"]
    if run.folder.checkpoint:
        network = open_model(run.folder.checkpoint).load(model_class, config)
    elif run.start:
        # The teacher starts again as a copy of the student, and its decay schedule with the rate's.
        network = run.start.load(model_class, config, may_lack=("predictor.", "d2v.mask_token"), fresh=("teacher.",))
    else:
        network = model_class(config)
    if getattr(config, "feature_grad_mult", 1) == 0:
        network.freeze_feature_encoder()
    return network
