"""What makes the models fast on a given CPU or GPU. It is part of the package, and never of a saved model.

Each function here takes the place of a `Replaceable` one in `hf_d2v.models`. It gives the same result, and calls the
plain function wherever it has nothing better.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager

from ..models import attention, audio_frontend, operations, padding, teacher, transformer
from ..models.replaceable import Replaceable
from . import cpu_products, cpu_random, cpu_skipping, gpu, packing

FAST_PATHS: dict[Replaceable, Callable] = {
    attention.arrange: packing.arrange,
    audio_frontend.convolve_clips: cpu_skipping.convolve_clips,
    operations.attend: cpu_products.attend,
    operations.convolve: cpu_products.convolve,
    operations.dropout: cpu_random.dropout,
    operations.layer_norm: gpu.layer_norm,
    operations.linear: cpu_products.linear,
    operations.noise: cpu_random.noise,
    operations.require: gpu.require,
    padding.as_valid: cpu_skipping.as_valid,
    teacher.move_towards: gpu.move_towards,
    transformer.add_branch: cpu_skipping.add_branch,
}


def install() -> None:
    """Turns the fast paths on. `import hf_d2v` does this."""
    for function, fast in FAST_PATHS.items():
        function.current = fast


@contextmanager
def replaced(replacements: Mapping[Replaceable, Callable]) -> Iterator[None]:
    """Swaps those functions meanwhile, in every thread."""
    earlier = {function: function.current for function in replacements}
    for function, replacement in replacements.items():
        function.current = replacement
    try:
        yield
    finally:
        for function, replacement in earlier.items():
            function.current = replacement


def disabled() -> AbstractContextManager[None]:
    """Meanwhile, the models run as they do where hf-d2v is not installed."""
    return replaced({function: function.plain for function in FAST_PATHS})
