"""Turns a fairseq speech checkpoint into a model folder, without fairseq and without running the file's code."""

import argparse
import logging
import pickle
import re
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..data.vocabulary import make_feature_extractor, make_processor
from ..errors import UserError
from ..files import new_folder, require_unused
from ..models.configuration import D2VAudioConfig
from ..models.modeling_audio import D2VAudioForCTC, D2VAudioForPreTraining, D2VAudioModel
from .card import save_with_card
from .fairseq_config import translate
from .fairseq_weights import rename, rename_teacher

logger = logging.getLogger(__name__)


class _Inert:
    """Takes the place of one of fairseq's classes. It receives the attributes and does nothing."""


_FAIRSEQ = ["data.dictionary.Dictionary", *(f"logging.meters.{kind}Meter" for kind in ("Average", "Time", "Stopwatch"))]
_ALLOWED: list[Any] = [
    argparse.Namespace,
    *((_Inert, f"fairseq.{name}") for name in _FAIRSEQ),
    # Scores and counters are often NumPy numbers.
    *((np.float64().__reduce__()[0], f"numpy.{core}.multiarray.scalar") for core in ("core", "_core")),
    *(np.dtype, np.dtypes.Float64DType, np.dtypes.Float32DType, np.dtypes.Int64DType),
]


def convert(source: str | Path, output_dir: str | Path) -> None:
    """Converts a data2vec 1.0 or 2.0 speech checkpoint, pretrained or fine-tuned with CTC."""
    source, output_dir = Path(source), Path(output_dir)
    if not source.is_file():
        raise UserError(f"{source} is not a file; give the path of a fairseq .pt checkpoint")
    require_unused(output_dir)
    try:
        model, processor = _build(_read(source))
    except KeyError as error:
        raise UserError(f"cannot convert {source}: it lacks {error}, which a fairseq checkpoint has") from None
    except ValueError as error:
        raise UserError(f"cannot convert {source}: {error}") from None
    with new_folder(output_dir) as folder:
        save_with_card(model, processor, folder, output_dir.name, {"Converted from": "a fairseq checkpoint"})


def _read(source: Path) -> dict[str, Any]:
    try:
        with torch.serialization.safe_globals(_ALLOWED):
            checkpoint = torch.load(source, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, IndexError) as error:
        named = re.search(r"GLOBAL (\S+)", str(error))
        raise UserError(
            f"it needs {named[1]}, which is not safe to load" if named else "it is damaged or not a checkpoint"
        ) from None
    if not isinstance(checkpoint, dict) or not isinstance(checkpoint.get("cfg"), dict):
        raise KeyError("cfg")
    return checkpoint


def _build(checkpoint: dict[str, Any]) -> tuple[Any, Any]:
    fields, prenet, unused = translate(checkpoint["cfg"])
    student = dict(checkpoint["model"])
    teacher = student.pop("_ema", None)
    weights = rename(student, prenet)
    processor = make_feature_extractor(fields["sampling_rate"])

    model_class: Any
    if "lm_head.weight" in weights:
        # fairseq's blank is its first symbol, `<s>`.
        symbols = checkpoint["task_state"]["target_dictionary"].symbols
        processor = make_processor(symbols, fields["sampling_rate"], delimiter="|")
        model_class, fields["vocab_size"] = D2VAudioForCTC, len(symbols)
    elif any(name.startswith("predictor.") for name in weights):
        model_class = D2VAudioForPreTraining
        shared = tuple(f"{name}." for name in fields["teacher_shares"])
        averaged = rename_teacher(teacher or {}, student, prenet)
        if not averaged:
            logger.warning("The checkpoint has no teacher, so the teacher starts as a copy of the student.")
        copied = ("d2v.encoder.",) if "frontend." in shared else ("d2v.encoder.", "d2v.frontend.")
        for name in [name.removeprefix("d2v.") for name in weights if name.startswith(copied)]:
            own = averaged and not name.startswith(shared)
            weights[f"teacher.{name}"] = averaged[name] if own else weights[f"d2v.{name}"].clone()
        history = checkpoint.get("optimizer_history") or [{}]
        weights["teacher.num_updates"] = torch.tensor(history[-1].get("num_updates", 0))
    else:
        model_class, weights = D2VAudioModel, {name.removeprefix("d2v."): value for name, value in weights.items()}

    with torch.device("meta"):
        model = model_class(D2VAudioConfig(**fields))
    _fill(model, weights)
    logger.info("Settings that were not carried over: %s", ", ".join(sorted(unused)) or "none")
    return model, processor


def _fill(model: Any, weights: dict[str, Tensor]) -> None:
    """Every tensor must have a place, and every place a tensor of its shape."""
    places = model.state_dict()
    if odd := sorted(weights.keys() ^ places.keys()):
        raise UserError(f"its config {'needs' if odd[0] in places else 'has no place for'} the tensor {odd[0]}")
    for name, place in places.items():
        if name.endswith("attention_bias.scale") and weights[name].numel() in (1, len(place)):
            weights[name] = weights[name].flatten().expand_as(place).clone()
        if weights[name].shape != place.shape:
            raise UserError(f"{name} has shape {list(weights[name].shape)}, but its config says {list(place.shape)}")
    model.load_state_dict(weights, assign=True)
