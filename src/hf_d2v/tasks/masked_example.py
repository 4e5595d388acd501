"""One of a run's examples with a mask drawn on it, for its report."""

from dataclasses import replace
from typing import Any

from ..data.batching.examples import Examples
from ..training.task import Collator


def masked_example(sample: Examples, collator: Collator) -> dict[str, Any]:
    """The name of the first usable example, and its `Inputs.preview`."""
    inputs, quiet = sample.inputs, replace(sample, on_skip=lambda _: None)
    index = next((i for i in range(len(quiet)) if len(quiet[i][inputs.key])), 0)
    batch = collator([quiet[index]])
    preview = inputs.preview(batch[inputs.key][0], batch["bool_masked_pos"][0].numpy())
    return {"name": sample.corpus.items[index].name} | preview
