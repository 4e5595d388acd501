"""SIGTERM and Ctrl-C let the step finish and a checkpoint be written before they end the program."""

import logging
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

from torch.utils.data import get_worker_info

from .processes import Processes

logger = logging.getLogger(__name__)
SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Interruption:
    """Holds back those signals while it is open. A second Ctrl-C stops at once."""

    def __init__(self, processes: Processes) -> None:
        self.processes, self.received, self.is_open = processes, 0, multiprocessing.RawValue("b", False)

    def __enter__(self) -> Self:
        self.is_open.value = True
        is_main = threading.current_thread() is threading.main_thread()  # no other may handle signals
        self.earlier = {number: signal.signal(number, self._receive) for number in SIGNALS if is_main}
        return self

    def _receive(self, number: int, _: Any) -> None:
        if self.received == number == signal.SIGINT:
            raise KeyboardInterrupt
        self.received = number

    def requested(self) -> bool:
        """Whether any process has had a signal. All must ask together."""
        if number := self.processes.all_reduce_max(self.received):
            logger.info("Saving a checkpoint after %s; the same command resumes.", signal.Signals(number).name)
            self.received = number
        return bool(number)

    def __exit__(self, error: Any, *_: Any) -> None:
        self.is_open.value = False
        for number, handler in self.earlier.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
        if self.received and not error:
            raise KeyboardInterrupt if self.received == signal.SIGINT else SystemExit(128 + self.received)


@dataclass
class Shielded:
    """A collator whose loader workers outlast a signal to the whole job, since the step still needs them."""

    collator: Callable[[Any], Any]
    is_open: Any

    def __call__(self, examples: Any) -> Any:
        for number in SIGNALS if get_worker_info() else ():
            signal.signal(number, lambda *_: self.is_open.value or os._exit(0))
        return self.collator(examples)
