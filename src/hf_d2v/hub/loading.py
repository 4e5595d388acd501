"""Opens whatever a user names as a model: one of ours, or a checkpoint that converts."""

from pathlib import Path
from typing import Any

from ..errors import UserError
from ..models.registry import ALL_CONFIGS, model_classes
from .assembly import head_in
from .from_beit import read_beit
from .from_fairseq import read_eat, read_emotion2vec, read_fairseq
from .from_transformers import read_transformers
from .saved import SavedModel
from .stored import Stored, read_tensors
from .transformers_config import MODALITIES


def open_model(name: str | Path, revision: str | None = None) -> SavedModel:
    """`name` is a model folder, a checkpoint file or a Hub model, and `revision` the latter's branch, tag or commit."""
    stored = Stored(name, revision)
    try:
        return _open_file(stored) if stored.path.is_file() else _open_folder(stored, stored.json("config.json"))
    except KeyError as error:
        raise UserError(f"cannot read {name}: it lacks {error}") from None
    except (ValueError, TypeError, AttributeError) as error:
        raise UserError(f"cannot read {name}: {' '.join(str(error).split())}") from None


def _open_file(stored: Stored) -> SavedModel:
    checkpoint = read_tensors(stored.path)
    if "patch_embed.proj.weight" in (checkpoint.get("model") or checkpoint.get("module") or ()):
        return read_beit(stored, checkpoint)
    if not isinstance(checkpoint.get("cfg"), dict):
        raise UserError("it lacks 'cfg', which a fairseq checkpoint has; if it is part of a model, name the folder")
    return read_fairseq(stored, checkpoint)


def _open_folder(stored: Stored, values: dict[str, Any] | None) -> SavedModel:
    if values is None:
        if found := read_emotion2vec(stored):
            return found
        if not stored.path.is_dir():
            raise UserError("it is neither a model folder nor a checkpoint file")
        raise UserError("it has no config.json; if its run is unfinished, name one of its checkpoint folders")
    kind = values.get("model_type")
    for config_class in ALL_CONFIGS:
        if kind == config_class.model_type:
            config, weights = config_class.from_dict(values), stored.tensors()
            # By its tensors, since a user's own subclass may have saved it.
            config.architectures = [model_classes(config)[head_in(weights)].__name__]
            return SavedModel(stored, config, weights)
    if kind in MODALITIES:
        return read_transformers(stored, values)
    if kind == "eat":
        return read_eat(stored, values)
    raise UserError(f"it is a {kind} model; those that convert are {', '.join(MODALITIES)}, eat and emotion2vec")
