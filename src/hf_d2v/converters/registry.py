"""The architectures that convert."""

from ..errors import UserError
from ..models.configuration import D2VConfig
from .architectures.beit import BeitCheckpointConverter
from .architectures.data2vec_audio import Data2VecAudioConverter
from .architectures.data2vec_text import Data2VecTextConverter
from .architectures.data2vec_vision import Data2VecVisionConverter
from .architectures.eat import EatCheckpointConverter, EatHubConverter
from .architectures.emotion2vec import Emotion2VecConverter
from .architectures.fairseq_v1 import FairseqV1AudioConverter, FairseqV1TextConverter
from .architectures.fairseq_v2 import FairseqV2Converter
from .architectures.roberta import RobertaConverter
from .architectures.vit import ViTConverter
from .architectures.wav2vec2 import Wav2Vec2Converter
from .fairseq_base import why_not_data2vec
from .interface import Converter, TwoWayConverter
from .source import Source

# The first that recognises a source converts it.
CONVERTERS: list[type[Converter]] = [
    Data2VecAudioConverter,
    Wav2Vec2Converter,
    Data2VecTextConverter,
    RobertaConverter,
    Data2VecVisionConverter,
    ViTConverter,
    BeitCheckpointConverter,
    FairseqV1AudioConverter,
    FairseqV1TextConverter,
    EatCheckpointConverter,  # a special case of the next
    FairseqV2Converter,
    EatHubConverter,
    Emotion2VecConverter,
]


def converter_for(source: Source) -> Converter:
    """The converter that reads `source`."""
    for converter_class in CONVERTERS:
        if converter_class.recognises(source):
            return converter_class(source)
    raise UserError(_why_unknown(source))


def exporter_for(config: D2VConfig) -> type[TwoWayConverter]:
    """The converter that writes a model with that config as one of transformers' own."""
    for converter_class in CONVERTERS:
        if issubclass(converter_class, TwoWayConverter) and isinstance(config, converter_class.config_class):
            return converter_class
    raise UserError(f"transformers has no class that can compute a {config.model_type} model")


def _why_unknown(source: Source) -> str:
    if source.files.path.is_file():
        return why_not_data2vec(source.checkpoint)
    if source.config_json is not None:
        *others, last = (model_type for converter in CONVERTERS for model_type in converter.model_types)
        return f"it is a {source.model_type} model; those that convert are {', '.join(others)} and {last}"
    if source.files.path.is_dir():
        return "it has no config.json; if its run is unfinished, name one of its checkpoint folders"
    return "it is neither a model folder nor a checkpoint file"
