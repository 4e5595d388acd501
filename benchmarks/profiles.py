"""Where the time of some work goes, by kind of operator."""

import re
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch

# The first pattern that an operator's name has.
KINDS = {
    "convolutions": "conv",
    "attention": "bmm|softmax|attention",
    "products": "mm$|linear",
    "norms and GELU": "layer_norm|gelu",
    "optimizer and teacher": "adam|lerp|vector_norm|Optimizer",
    "copies and casts": "copy|cat$|fill|index|gather|scatter",
    "other operators": "^aten::",
}


def profile(work: Callable[[], Any]) -> str:
    """Shares of the time on the CPU."""
    with torch.profiler.profile() as profiler:
        start = time.perf_counter()
        work()
        total = time.perf_counter() - start
    seconds = Counter[str]()
    for event in profiler.key_averages():
        if kind := next((kind for kind, pattern in KINDS.items() if re.search(pattern, event.key)), None):
            seconds[kind] += event.self_cpu_time_total / 1e6
    seconds["Python and decoding"] = total - seconds.total()
    return ", ".join(f"{kind} {spent / total:.0%}" for kind, spent in seconds.most_common())
