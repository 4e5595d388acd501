"""Times contenders side by side. Each lives in its own process, so its peak memory is its own, and they take turns."""

import multiprocessing
import resource
import statistics
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import torch
import transformers

import hf_d2v
from hf_d2v.acceleration import cpu_products

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
COLUMNS = ["What", "Input", "Peer, s", "hf-d2v, s", "Ratio", "Peak GiB, peer and ours", "Share of the limit", "Target"]
ENOUGH = 0.6  # of a CPU's limit, at which a row has met its target whatever the ratio
# Sets itself up and warms up, and returns the work to time. That may return its `seconds`, `flops` and a `note`.
Contender = Callable[[], Callable[[], dict[str, Any] | None]]


@dataclass
class Row:
    what: str
    input: str
    peer: Contender
    ours: Contender
    target: float
    flops: float = 0
    bf16: bool = False
    others: dict[str, Contender] = field(default_factory=dict)  # more of our interfaces, against the same peer


class Result(NamedTuple):
    seconds: list[float]
    last: dict[str, Any]
    gib: float


def timed(work: Callable[[], Any]) -> dict[str, Any]:
    wait = torch.cuda.synchronize if DEVICE.type == "cuda" else lambda: None
    wait()
    start = time.perf_counter()
    result = work()
    wait()
    return {"seconds": time.perf_counter() - start} | (result if isinstance(result, dict) else {})


def best_rate(bf16: bool) -> float:
    """The machine's best FLOP/s on large products, by either of the routes there are."""
    size = 8192 if DEVICE.type == "cuda" else 2048
    x = torch.randn(size, size, device=DEVICE, dtype=torch.bfloat16 if bf16 else torch.float32)
    products = [lambda: torch.nn.functional.linear(x, x), lambda: cpu_products.product(x, x)]
    return 2 * size**3 / min(timed(product)["seconds"] for product in products for _ in range(4))


def _serve(pipe: Connection, contender: Contender) -> None:
    hf_d2v.keep_freed_memory()
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        work = contender()
    except ImportError as error:
        return pipe.send(error)
    pipe.send(None)
    while pipe.recv():
        pipe.send(timed(work))
    resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    pipe.send((torch.cuda.max_memory_allocated() if DEVICE.type == "cuda" else resident) / 2**30)


def race(contenders: list[Contender], seconds: float) -> list[Result]:
    """From two to seven rounds: as many as fit in about so many seconds."""
    context, pipes, jobs = multiprocessing.get_context("forkserver"), [], []
    context.set_forkserver_preload(["__main__"])

    def ask(pipe: Connection, go_on: bool) -> Any:
        pipe.send(go_on)
        return pipe.recv()

    try:
        for contender in contenders:
            pipes.append((ends := context.Pipe())[0])
            jobs.append(context.Process(target=_serve, args=(ends[1], contender)))
            jobs[-1].start()
            ends[1].close()
        for pipe in pipes:
            if error := pipe.recv():
                raise error
        rounds, start = [], time.perf_counter()
        while len(rounds) < 2 or (len(rounds) < 7 and (time.perf_counter() - start) * (1 + 1 / len(rounds)) < seconds):
            rounds.append([ask(pipe, True) for pipe in pipes])
        return [
            Result([result["seconds"] for result in own], own[-1], ask(pipe, False))
            for own, pipe in zip(zip(*rounds, strict=True), pipes, strict=True)
        ]
    finally:
        for job in jobs:
            job.kill()
            job.join()  # giving back its memory takes a core, which would lower the limit that is measured next


def spread(values: list[float]) -> str:
    return f"{statistics.median(values):.3g} ({min(values):.3g} to {max(values):.3g})"


def cells(row: Row, results: list[Result], rate: float) -> Iterator[list[str]]:
    """The table's lines for a row. `rate` is the machine's best at its precision."""
    peer, *own = results
    for what, ours in zip([row.what, *row.others], own, strict=True):
        ratio = statistics.median(peer.seconds) / statistics.median(ours.seconds)
        share = ours.last.get("flops", row.flops) / statistics.median(ours.seconds) / rate
        met = "met" if ratio >= row.target else "met by share" if share >= ENOUGH and DEVICE.type == "cpu" else "missed"
        notes = " and ".join(result.last["note"] for result in (peer, ours) if "note" in result.last)
        times = [spread(peer.seconds), spread(ours.seconds), f"{ratio:.2f}x"]
        verdict = [f"{peer.gib:.1f}, {ours.gib:.1f}", f"{share:.0%}" * bool(share), f"{row.target:g}x: {met}"]
        yield [what, row.input + f"; {notes}" * bool(notes), *times, *verdict]
