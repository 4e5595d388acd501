"""A model's config, tensors and preprocessor under our own names, ready to go into any head class."""

import logging
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel

from ..converters.processors import Processor
from ..converters.tensor_names import list_modules
from ..errors import UserError
from ..models.configuration import D2VConfig
from ..models.registry import head_of, model_classes
from .stored import Stored

logger = logging.getLogger(__name__)


@dataclass
class SavedModel:
    """What `open_model` gives, whether the model was saved by hf-d2v or converted on the way in."""

    stored: Stored
    config: D2VConfig
    weights: dict[str, Tensor]
    make_processor: Callable[[], Processor | None]  # called only if the preprocessor is needed
    facts: dict[str, str] = field(default_factory=dict)  # about a conversion, for the card

    def __str__(self) -> str:
        return self.stored.name

    @property
    def head(self) -> str:
        return head_of(self.config)

    @cached_property
    def credit(self) -> dict[str, Any]:
        return self.stored.credit()

    @cached_property
    def processor(self) -> Any:
        """None if the model has none, or is an audio model whose config says all that is needed."""
        return self.make_processor()

    def load(
        self,
        model_class: type[PreTrainedModel] | None = None,
        config: D2VConfig | None = None,
        may_lack: tuple[str, ...] = (),
        fresh: tuple[str, ...] = (),
    ) -> PreTrainedModel:
        """Builds the model, in fp32.

        Args:
            model_class: The class to put the weights in. By default, the one that they were saved from.
            config: The config to build it with. By default, the saved one.
            may_lack: Prefixes of weights that start anew if they are missing or have another shape.
            fresh: Prefixes of weights that start anew in any case.
        """
        as_saved = model_class is None
        model_class = model_class or model_classes(self.config)[self.head]
        model, info = model_class.from_pretrained(
            None,
            config=config or deepcopy(self.config),
            state_dict={name: tensor for name, tensor in self.weights.items() if not name.startswith(fresh)},
            dtype=torch.float32,
            output_loading_info=True,
            ignore_mismatched_sizes=True,
        )
        mismatched = [name for name, *_shapes in info["mismatched_keys"]]
        not_loaded = sorted({*info["missing_keys"], *mismatched})
        for name in not_loaded:
            if not name.startswith((*may_lack, *fresh)):
                raise UserError(f"{self} has no {name} of the shape that the settings call for")
        if as_saved and info["unexpected_keys"]:
            raise UserError(f"{self} has weights that no class of hf-d2v has: {list_modules(info['unexpected_keys'])}")
        initialised = [name for name in not_loaded if not name.startswith("teacher.")]
        if initialised:
            logger.info("Newly initialised: %s.", list_modules(initialised))
        return model
