"""What the training loop asks of a task."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from torch import Tensor
from transformers import PreTrainedModel
from transformers.utils import ModelOutput

from ..data.batching.examples import Examples
from ..data.batching.mixing import Mixing
from ..models.classification import IGNORED
from .run import Run
from .run_data import RunData

Batch = dict[str, Any]  # the keyword arguments of a model's `forward`
Collator = Callable[[list[Any]], dict[str, Tensor]]


class Health(NamedTuple):
    """What a task makes of its model while it trains."""

    values: Mapping[str, float] = {}  # for the log
    is_healthy: bool = False  # the last checkpoint that is known to be healthy is never pruned
    diagnosis: str | None = None  # why the run must stop


class Scores(NamedTuple):
    """The result of an evaluation."""

    values: Mapping[str, Any]  # for the log
    rank: float | None = None  # by which a checkpoint is chosen: the lowest wins
    findings: Mapping[str, Any] = {}  # for the report


class Task(ABC):
    """The data, the model, the loss and the scores of one kind of training.

    The constructor reads the data and sets the attributes below. The loop calls the methods in the order they are
    listed, on every process alike. A model's `forward` must take `num_items_in_batch` and return a `loss`.
    """

    title: str  # such as "Pretraining"
    data: RunData
    collator: Collator
    processor: Any  # saved beside the model, unless it is None
    mixing: Mixing | None = None

    evaluates: bool  # whether there is anything to score
    evaluated: Examples | None  # the examples that the model is run on for that
    score_prefix = "eval"  # of the names of their loss and scores in the log
    text_rules: str | None = None  # in words, if transcripts are scored
    keeps_best = False  # whether the run ends with the checkpoint of the lowest `Scores.rank`, not with the last

    @abstractmethod
    def __init__(self, run: Run, data: Any, eval_data: Any) -> None:
        """Reads `data` and `eval_data`, as the user gave them."""

    @abstractmethod
    def build_model(self) -> PreTrainedModel:
        """The model as the run's last checkpoint has it, or else as the run starts."""

    def before_training(self, model: PreTrainedModel) -> None:  # noqa: B027
        """Called once, with the model on its device."""

    def count(self, batch: Batch) -> int:
        """A micro-batch's share of what the step's loss is divided by. By default it is what `Trainer` counts."""
        labels = batch["shift_labels" if "shift_labels" in batch else "labels"]
        return int((labels != IGNORED).sum())

    def prepare(self, batch: Batch) -> Batch:
        """What the model gets of the collator's batch, which is still on the CPU."""
        return batch

    def observe(self, output: ModelOutput) -> None:  # noqa: B027
        """Gets the output of each micro-batch of a step after which `check` will be called."""

    def after_step(self, model: PreTrainedModel, skipped: Tensor) -> None:  # noqa: B027
        """Called after the optimizer. `skipped` is true, on the device, if that left the weights as they were."""

    def check(self, model: PreTrainedModel, step: int) -> Health:
        """Called now and then, and before each checkpoint."""
        return Health()

    def read_outputs(self, output: ModelOutput, batch: Batch) -> Sequence[Any]:
        """What `score` needs of each example of an evaluated batch, on the CPU."""
        return ()

    @abstractmethod
    def score(self, model: PreTrainedModel, step: int, results: list[Any]) -> Scores:
        """`results` are what `read_outputs` gave for the `evaluated` examples, in their order."""

    def describe_step(self, model: PreTrainedModel, batches: list[Batch]) -> dict[str, float]:
        """More values for the log line of the step that had those micro-batches on this process."""
        return {}
