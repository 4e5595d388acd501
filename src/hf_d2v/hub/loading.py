"""Opens whatever a user names as a model: one of ours, or a checkpoint that converts."""

from pathlib import Path

from ..converters.assembly import assemble
from ..converters.processors import read_own_processor
from ..converters.registry import converter_for
from ..converters.settings import make_config
from ..converters.source import Source
from ..converters.tensor_names import head_in
from ..errors import UserError
from ..models.configuration import D2VConfig
from ..models.registry import ALL_CONFIGS, model_classes
from .saved import SavedModel
from .stored import Stored, one_line


def open_model(name: str | Path, revision: str | None = None) -> SavedModel:
    """`name` is a model folder, a checkpoint file or a Hub model, and `revision` the latter's branch, tag or commit."""
    stored = Stored(name, revision)
    try:
        return _open(stored)
    except UserError as error:
        raise UserError(f"cannot read {name}: {one_line(error)}") from None


def _open(stored: Stored) -> SavedModel:
    source = Source(stored)
    for config_class in ALL_CONFIGS:
        if source.model_type == config_class.model_type:
            return _open_ours(stored, make_config(config_class, source.config_json or {}))
    converter = converter_for(source)
    converted = assemble(converter)
    config = converted.config
    return SavedModel(stored, config, converted.tensors, lambda: converter.processor(config), converted.facts)


def _open_ours(stored: Stored, config: D2VConfig) -> SavedModel:
    tensors = stored.tensors()
    head = head_in(tensors)  # by its tensors, since a user's own subclass may have saved it
    if head not in model_classes(config):
        raise UserError(f"a {config.model_type} model cannot have its {head} head")
    config.architectures = [model_classes(config)[head].__name__]
    return SavedModel(stored, config, tensors, lambda: read_own_processor(stored, config))
