"""Compiles the parts of a training step that lie between its matrix products and convolutions.

Every block runs the same function, so it is compiled once for the student and once for the teacher, for any batch
size and length. That takes a fraction of the time that compiling the whole model would.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

import torch
from torch import Tensor, nn

from ..models import objective, operations, transformer
from ..models.replaceable import Replaceable
from . import replaced
from .devices import on_gpu

# Each function has a few variants: with and without gradients or padding, and for each width.
DYNAMO_SETTINGS = {"recompile_limit": 64, "specialize_float": True}


@cache
def _replacements(backend: str | Callable) -> dict[Replaceable, Callable]:
    def compiled_form(function: Replaceable) -> Callable:
        return torch.compile(function.plain, dynamic=True, backend=backend)

    activate_rows = compiled_form(operations.activate)

    def activate(
        x: Tensor, bias: Tensor | None, norm: nn.Module | None, residual: Tensor | None, valid: Tensor | None
    ) -> Tensor:
        """On a flat list of tokens, which needs no new graph for a batch of one."""
        residual = None if residual is None else residual.flatten(0, 1)
        valid = None if valid is None else valid.flatten()
        return activate_rows(x.flatten(0, 1), bias, norm, residual, valid).view_as(x)

    functions: list[Replaceable] = [transformer.run_block, objective.make_targets, objective.summed_loss]
    return {
        **{function: compiled_form(function) for function in functions},
        operations.activate: activate,
        operations.folds_bias: on_gpu,
    }


@contextmanager
def compiled(backend: str | Callable = "inductor", fall_back: bool = False) -> Iterator[None]:
    """Meanwhile, the models run compiled. Keep it open over the backward pass, which may run the blocks again.

    With `fall_back`, a function that the compiler fails on runs uncompiled, after a warning.
    """
    settings = DYNAMO_SETTINGS | {"suppress_errors": fall_back}
    with replaced(_replacements(backend)), torch._dynamo.config.patch(settings):
        yield
