"""Checks every task on this machine's GPU, and times training steps beside the stock baseline.

It makes its own data and prints Markdown tables. Without a GPU it runs at toy size on the CPU.
"""

import argparse
import logging
import multiprocessing
import os
import re
import statistics
import sys
import time
import traceback
import warnings
from concurrent.futures import ProcessPoolExecutor, wait
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "2")  # many processes compile at once
os.environ.setdefault("PYTORCH_NVML_BASED_CUDA_CHECK", "1")  # so that a process can still be forked after the check

import gpu_checks
import torch
import transformers
from gpu_steps import HALF, SIDES, WORKLOADS, Step, Workload, keeping_no_activations
from race import DEVICE, best_rate, spread, timed

ROUNDS, STEPS_A_ROUND = 5, 2
TOP_KERNELS = 12
COMPILED_SIDES = ("stock, compiled", "hf-d2v")


class Timing(NamedTuple):
    milliseconds: list[float]
    flops: float
    gib: float
    kernels: list[tuple[float, int, str]]  # milliseconds, launches and name, the slowest first


def be_quiet() -> None:
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    logging.getLogger("hf_d2v").setLevel(logging.ERROR)
    torch.set_num_threads(2)


def measure(step: Step) -> Timing:
    step.to(DEVICE)
    step(), step()  # the optimizer's state appears in the first
    if DEVICE.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
    rounds = [timed(lambda: [step() for _ in range(STEPS_A_ROUND)])["seconds"] for _ in range(ROUNDS)]
    milliseconds = [1000 * seconds / STEPS_A_ROUND for seconds in rounds]
    if DEVICE.type != "cuda":
        return Timing(milliseconds, step.flops, 0, [])
    gib = torch.cuda.max_memory_allocated() / 2**30
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        timed(step)
    kernels = [(event.self_device_time_total / 1000, event.count, event.key) for event in profile.key_averages()]
    return Timing(milliseconds, step.flops, gib, sorted(kernels, reverse=True))


def serve(pipe: Connection, work: Workload, side: str, room: Any) -> None:
    """Compiles its step beside other processes, leaves the GPU, and is then timed alone when its turn comes."""
    be_quiet()
    try:
        step = None
        if side in COMPILED_SIDES:
            with room:
                step = Step(work, side)
                step.to(DEVICE)
                with keeping_no_activations():
                    step.backward()
                step.to("cpu")
        pipe.send(None)
        pipe.recv()
        pipe.send(measure(step or Step(work, side)))
    except Exception:
        pipe.send(traceback.format_exc())


def describe_device() -> tuple[str, float, float]:
    """Its name, its memory in GB, and its best rate on large 16-bit products."""
    if DEVICE.type != "cuda":
        return "the CPU, at toy size", 80, 1e12
    properties = torch.cuda.get_device_properties()
    return properties.name, properties.total_memory / 1e9, best_rate(torch.bfloat16 == HALF)


def print_table(header: list[str], rows: list[list[str]]) -> None:
    print("", *(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows]), sep="\n", flush=True)


def print_timings(timings: dict[Workload, dict[str, Timing]], rate: float, top: int) -> None:
    rows = []
    for work, sides in timings.items():
        medians = {side: statistics.median(timing.milliseconds) for side, timing in sides.items()}
        for side, timing in sides.items():
            reached = 1000 * timing.flops / medians[side]
            ratio = f"{medians['stock'] / medians[side]:.2f}x" if "stock" in sides else ""
            figures = [spread(timing.milliseconds), ratio, f"{reached / 1e12:.0f} ({reached / rate:.0%})"]
            rows.append([f"`{work.recipe}`, {work}", side, *figures, f"{timing.gib:.1f}"])
    print_table(["Step", "Side", "ms", "Against stock", "TFLOP/s (of the best)", "Peak GiB"], rows)
    for work, sides in timings.items():
        if "hf-d2v" in sides and (kernels := sides["hf-d2v"].kernels):
            rows = [[name[:110], str(launches), f"{ms:.1f}"] for ms, launches, name in kernels[:top]]
            total = ["All", str(sum(kernel[1] for kernel in kernels)), f"{sum(kernel[0] for kernel in kernels):.1f}"]
            print_table([f"Kernels of `{work.recipe}`", "Launches", "ms"], [*rows, total])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", default="", metavar="PATTERN", help="check only the recipes that match")
    parser.add_argument("--time", default="", metavar="PATTERN", help="time only the recipes that match")
    parser.add_argument("--sides", nargs="+", default=SIDES, choices=SIDES)
    parser.add_argument("--kernels", type=int, default=TOP_KERNELS, metavar="N", help="how many to list")
    args, started, failures = parser.parse_args(), time.perf_counter(), []
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["gpu_checks"])
    with ProcessPoolExecutor(1, context) as pool:
        name, gigabytes, rate = pool.submit(describe_device).result()
    print(f"On {name}, in {HALF}, with torch {torch.__version__} and transformers {transformers.__version__}.")
    print(f"Its best rate on large products is {rate / 1e12:.0f} TFLOP/s.")

    workloads = [work for work in WORKLOADS if re.search(args.time, work.recipe)]
    if DEVICE.type == "cuda":
        workloads = [work._replace(rows=max(2, int(work.rows * min(1, gigabytes / 80)))) for work in workloads]
        sides = args.sides
    else:
        workloads = [work._replace(rows=2, size=work.size // 16, toy=True) for work in workloads]
        sides = ["stock", "hf-d2v, eager"]
    cores = os.cpu_count() or 1
    room, contenders = context.Semaphore(max(1, min(7, cores // 2))), {}
    for side in sides:
        for work in workloads:
            ours, theirs = context.Pipe()
            process = context.Process(target=serve, args=(theirs, work, side, room))
            process.start()
            theirs.close()
            contenders[work, side] = ours, process

    with ProcessPoolExecutor(max(1, min(cores // 2, int(gigabytes // 10))), context, be_quiet) as pool:
        checks = {x: pool.submit(gpu_checks.check, x) for x in gpu_checks.RECIPES if re.search(args.check, x)}
        wait(checks.values())
    rows = []
    for recipe, result in checks.items():
        error = result.exception()
        rows.append([f"`{recipe}`", "", "", "", "FAILED"] if error else result.result())
        if rows[-1][-1] == "FAILED":
            failures.append(f"{recipe}: {''.join(traceback.format_exception(error)) if error else 'too far off'}")
    print_table(["Recipe", "Error of the loss", "Of the gradient", "Of a resumed run", "Verdict"], rows)

    errors = {contender: pipe.recv() for contender, (pipe, _) in contenders.items()}
    timings: dict[Workload, dict[str, Timing]] = {work: {} for work in workloads}
    for work in workloads:
        for side in sides:
            (pipe, process), result = contenders[work, side], errors[work, side]
            if result is None:
                pipe.send("go")
                result = pipe.recv()
            process.join()
            if isinstance(result, str):
                failures.append(f"{work.recipe}, {side}: {result}")
            else:
                timings[work][side] = Timing(*result)
    print_timings(timings, rate, args.kernels)
    print(f"\nIt took {time.perf_counter() - started:.0f} s.")
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main()
