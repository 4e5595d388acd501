"""`Converter`: what hf-d2v needs to know about one foreign architecture."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar

from ..models.configuration import D2VConfig
from .processors import Processor
from .settings import Fields
from .source import Source
from .tensor_names import Tensors


@dataclass
class Weights:
    """A source's tensors under our names, as a model with a head has them: the encoder's start with `d2v.`."""

    tensors: Tensors
    left_out: list[str] = field(default_factory=list)  # the source's tensors or modules that have no use here
    teacher: Tensors = field(default_factory=dict)  # a pretraining teacher's, under the student's names
    num_updates: int = 0  # how often that teacher was updated


class Converter(ABC):
    """Reads the weights, the config and the preprocessor of one foreign architecture.

    A subclass lives in `architectures/` and is listed in `registry.CONVERTERS`. `assembly.assemble` calls it, and
    checks that every tensor has a place and every place a tensor. For a model that transformers saved, subclass
    `TransformersConverter`, which needs little more than tables.

    Raise `UserError` for a source that cannot be converted. Any other exception is a bug, and is not caught.
    Refuse an unsupported setting in `__init__`, so that the message names it and not one of its tensors.
    """

    model_types: ClassVar[tuple[str, ...]] = ()  # the values of `model_type` in config.json that this reads
    may_lack_mask_token: ClassVar[bool] = (
        False  # if so, a missing one starts as zeros, unless the head is pretraining's
    )

    def __init__(self, source: Source) -> None:
        self.source = source

    @classmethod
    def recognises(cls, source: Source) -> bool:
        """Whether the source has this architecture."""
        return source.model_type in cls.model_types

    @abstractmethod
    def origin(self) -> str:
        """The words that follow "Converted from" in the log and on the model card."""

    @abstractmethod
    def weights(self) -> Weights:
        """The source's tensors under our names."""

    @abstractmethod
    def config(self, tensors: Tensors) -> D2VConfig:
        """Our config. The renamed tensors show the head, and sizes that the source's settings leave out."""

    def adapt(self, tensors: Tensors, config: D2VConfig) -> Tensors:
        """Rewrites the renamed tensors that we store in another form. It is given the teacher's too."""
        return tensors

    def processor(self, config: D2VConfig) -> Processor | None:
        """The preprocessor. None if the source has none, or is an audio model whose config says all."""
        return None

    def unread_settings(self) -> set[str]:
        """The source's settings that `config` did not carry over, for the log."""
        return set()


class TwoWayConverter(Converter):
    """A converter whose architecture is also a target of `export --to transformers`."""

    config_class: ClassVar[type[D2VConfig]]  # it exports the models that have this config
    stock_classes: ClassVar[dict[str, str]]  # the name of transformers' class for each of our heads

    @classmethod
    @abstractmethod
    def needed_fields(cls, config: D2VConfig, head: str) -> Fields:
        """The values that our config must have for the stock class to compute the same outputs."""

    @classmethod
    @abstractmethod
    def stock_fields(cls, config: D2VConfig, has_mask_token: bool) -> Fields:
        """The arguments of the stock config."""

    @classmethod
    @abstractmethod
    def stock_tensors(cls, tensors: Tensors, config: D2VConfig, head: str) -> Tensors:
        """Our tensors under the stock names and in the stock shapes. A mask token of zeros is not among them."""
