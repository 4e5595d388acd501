"""The one way in which the models can be made faster from outside.

The code in this folder is plain PyTorch, since it is copied into every saved model and can never be patched there.
Where hf-d2v is installed, `hf_d2v.acceleration` swaps some of its functions for faster ones with the same results.
"""

from collections.abc import Callable
from typing import Generic, ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class Replaceable(Generic[Arguments, Result]):
    """A decorator. Calling the function runs `current`, which is the `plain` function until it is replaced."""

    def __init__(self, plain: Callable[Arguments, Result]) -> None:
        self.plain = plain
        self.current = plain
        self.__doc__ = plain.__doc__

    def __call__(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        return self.current(*args, **kwargs)
