"""The processes of one run, and the small things that they must agree on."""

import atexit
import os
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from accelerate import PartialState

from ..errors import UserError

T = TypeVar("T")
# How many copies torchrun, Slurm's srun and the two MPIs say that they have started.
LAUNCHED = ("WORLD_SIZE", "SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE")


@cache
def _host_group() -> Any:
    """Messages between CPUs, which make no GPU wait."""
    atexit.register(_end_groups)
    return dist.new_group(backend="gloo")


def _end_groups() -> None:
    """Waits for gloo's threads. One that still holds a message when Python shuts down would abort the process."""
    if dist.is_initialized():
        dist.destroy_process_group()
    _host_group.cache_clear()  # the last reference, whose end joins the threads


class Processes:
    """Every process must make the same calls in the same order."""

    def __init__(self, on_cpu: bool) -> None:
        # Unless told that it is on a CPU, Accelerate runs the processes of `torchrun` as independent copies.
        state = PartialState(cpu=on_cpu)
        self.device, self.count, self.rank = state.device, state.num_processes, state.process_index
        self.is_main, self.on_node = self.rank == 0, int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        for name in LAUNCHED[: 1 if "WORLD_SIZE" in os.environ else None]:
            if int(os.environ.get(name, 1)) > self.count:
                raise UserError(
                    f"{name} is {os.environ[name]}, but those processes would each train alone; start them with "
                    "torchrun or accelerate launch, once on each node, or set WORLD_SIZE=1 if that is meant"
                )
        if self.count > 1:
            _host_group()  # all must make it together

    @property
    def group(self) -> Any:
        """None for a single process."""
        return _host_group() if self.count > 1 else None

    def all_reduce_max(self, number: int) -> int:
        """The largest that any process gives. None returns before all have called."""
        return self._reduce(number, dist.ReduceOp.MAX)

    def all_reduce_sum(self, number: int) -> int:
        """The sum of what all the processes give."""
        return self._reduce(number, dist.ReduceOp.SUM)

    def _reduce(self, number: int, operation: dist.ReduceOp.RedOpType) -> int:
        if not self.group:
            return number
        numbers = torch.tensor(number)
        dist.all_reduce(numbers, operation, self.group)
        return int(numbers)

    def gather(self, value: T) -> list[T]:
        """What each process gives, in their order."""
        values = [value] * self.count
        if self.group:
            dist.all_gather_object(values, value, self.group)
        return values

    def scatter(self, work: Callable[[], list[T]]) -> T:
        """The main process does the work, and each gets its own entry of the result, or the same error."""
        if not self.group:
            return work()[0]
        results: Any = None
        if self.is_main:
            try:
                results = work()
            except (UserError, OSError) as error:
                results = [error] * self.count
        mine: list[Any] = [None]
        dist.scatter_object_list(mine, results, src=0, group=self.group)
        if isinstance(mine[0], Exception):
            raise mine[0]
        return mine[0]

    def on_main(self, work: Callable[[], T]) -> T:
        """Once all are here, the main process does the work, and all get its result."""
        self.all_reduce_max(0)
        return self.scatter(lambda: [work()] * self.count)
