"""Times the whole pretraining step beside the stock baseline, and prints a Markdown table.

    python benchmarks/pretraining_step.py [--recipes speech-v1-base] [--rows 2] [--seconds 10]

Each contender lives in its own process, so that its peak memory is its own, and they take turns step by step.
"""

import argparse
import multiprocessing
import resource
import statistics
import time
from collections.abc import Callable
from itertools import pairwise
from multiprocessing.connection import Connection
from typing import Any

import torch
import transformers
from stock import stock_pretraining

import hf_d2v
from hf_d2v.models import kernels

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
# Examples in a step, for 1.0 and for 2.0 with its many views: a few seconds of work on a CPU.
ROWS = {"audio": (2, 2), "vision": (8, 4), "text": (4, 1)}


def rows_for(config: Any, args: argparse.Namespace) -> int:
    return args.rows or ROWS[config.modality][config.drop_masked_tokens]


def timed(work: Callable[[], object]) -> float:
    wait = torch.cuda.synchronize if DEVICE.type == "cuda" else lambda: None
    wait()
    start = time.perf_counter()
    work()
    wait()
    return time.perf_counter() - start


def make_batch(config: Any, rows: int, seconds: float) -> dict[str, torch.Tensor]:
    generator = torch.Generator().manual_seed(0)
    if config.modality == "text":
        key, inputs = "input_ids", torch.randint(4, config.vocab_size, (rows, config.max_tokens), generator=generator)
    elif config.modality == "vision":
        key, inputs = "pixel_values", torch.randn(rows, 3, config.image_size, config.image_size, generator=generator)
    else:
        key, inputs = "input_values", torch.randn(rows, round(seconds * config.sampling_rate), generator=generator)
    batch = hf_d2v.D2VDataCollatorForPreTraining(config, seconds)(
        [{key: row, "seed": i} for i, row in enumerate(inputs)]
    )
    return {name: tensor.to(DEVICE) for name, tensor in batch.items()}


def make_step(ours: bool, config: Any, bf16: bool, batch: dict) -> Callable[[], None]:
    model = (transformers.AutoModelForPreTraining.from_config if ours else stock_pretraining)(config).to(DEVICE)
    optimizer = torch.optim.AdamW([w for w in model.parameters() if w.requires_grad], 1e-5, fused=True)
    model.train()
    model.teacher.eval()

    def step() -> None:
        with torch.autocast(DEVICE.type, torch.bfloat16, enabled=bf16):
            loss = model(**batch).loss if ours else model(batch)
        loss.backward()
        optimizer.step()  # ours moves its teacher here
        optimizer.zero_grad()
        if not ours:
            model.update_teacher()

    return step


def contender(pipe: Connection, ours: bool, config: Any, bf16: bool, args: argparse.Namespace) -> None:
    if not args.default_allocator:
        hf_d2v.keep_freed_memory()
    step = make_step(ours, config, bf16, make_batch(config, rows_for(config, args), args.seconds))
    while pipe.recv():
        pipe.send(timed(step))
    resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    pipe.send((torch.cuda.max_memory_allocated() if DEVICE.type == "cuda" else resident) / 2**30)


def race(config: Any, bf16: bool, args: argparse.Namespace) -> list[tuple[list[float], float]]:
    """Step times and peak GiB of the baseline, then of ours. The first two steps of each are warm-up."""
    context, pipes = multiprocessing.get_context("spawn"), []
    for ours in (False, True):
        near, far = context.Pipe()
        context.Process(target=contender, args=(far, ours, config, bf16, args), daemon=True).start()
        far.close()
        pipes.append(near)

    def ask(pipe: Connection, go_on: bool) -> float:
        pipe.send(go_on)
        return pipe.recv()

    rounds = [[ask(pipe, True) for pipe in pipes] for _ in range(2 + args.repeats)][2:]
    return [(list(times), ask(pipe, False)) for times, pipe in zip(zip(*rounds, strict=True), pipes, strict=True)]


def step_flops(config: Any, batch: dict) -> float:
    """The products and convolutions of one step. A backward pass costs two forward ones."""
    mask, d = batch["bool_masked_pos"], config.hidden_size
    length, masked, frontend, positions = mask.shape[1], float(mask.sum(1).float().mean()), 0, 0
    if config.modality == "audio":
        samples, width = batch["input_values"].shape[1], 1
        for out, kernel, stride in zip(config.conv_dim, config.conv_kernel, config.conv_stride, strict=True):
            samples = (samples - kernel) // stride + 1
            frontend, width = frontend + samples * width * out * kernel, out
        frontend += length * width * d
        positions = config.num_conv_pos_embeddings * config.conv_pos_kernel_size / config.num_conv_pos_embedding_groups
    elif config.modality == "vision":
        frontend = length * config.num_channels * config.patch_size**2 * d

    def encoder(tokens: float, dropped: float = 0) -> float:
        tokens += config.num_class_tokens
        block = 4 * d + 2 * config.intermediate_size + 2 * tokens
        return d * (length * d * positions + tokens * config.num_hidden_layers * (1 - dropped) * block)

    widths = [d] + [config.decoder_size] * config.decoder_layers
    taps = config.decoder_kernel ** (1 + config.is_grid)
    head = length * sum(widths[:-1]) * config.decoder_size * taps / config.decoder_groups
    head += masked * sum(a * b for a, b in pairwise([widths[-1], *config.projection_sizes, d]))
    student = encoder(length - masked * config.drop_masked_tokens, config.drop_path_rate / 2) + head
    return 2 * len(mask) / config.num_views * (3 * frontend + encoder(length) + 3 * config.num_views * student)


def best_rate(bf16: bool) -> float:
    """The machine's best FLOP/s on large products, by either of the routes there are."""
    size = 8192 if DEVICE.type == "cuda" else 2048
    x = torch.randn(size, size, device=DEVICE, dtype=torch.bfloat16 if bf16 else torch.float32)
    products = [lambda: torch.nn.functional.linear(x, x), lambda: kernels.linear(x, x, None)]
    return 2 * size**3 / min(timed(product) for product in products for _ in range(40))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--recipes", nargs="+", default=[f"{kind}-v{n}-base" for kind in ("speech", "vision", "text") for n in (1, 2)]
    )
    parser.add_argument("--precisions", nargs="+", default=["fp32"] + ["bf16"] * kernels.fast_bf16(DEVICE))
    parser.add_argument("--rows", "--clips", type=int, help="clips, images or rows of text in a step")
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--default_allocator", action="store_true", help="leave glibc's thresholds alone on both sides")
    args = parser.parse_args()

    hf_d2v.keep_freed_memory()
    name = torch.cuda.get_device_name() if DEVICE.type == "cuda" else torch.cpu.get_capabilities()["cpu_name"]
    print(
        f"{name}, {torch.get_num_threads()} threads, torch {torch.__version__}, transformers {transformers.__version__}"
    )
    print(f"Seconds a step: median (range) of {args.repeats}.\n")
    print("| recipe | rows | precision | stock | hf-d2v | ratio | peak GiB, stock and ours | share of the limit |")
    print("|---" * 8 + "|")
    for recipe in args.recipes:
        config = hf_d2v.recipe_config(recipe, layerdrop=0)
        flops = step_flops(config, make_batch(config, rows_for(config, args), args.seconds))
        for precision in args.precisions:
            before = best_rate(precision == "bf16")
            results = race(config, precision == "bf16", args)
            rate = max(before, best_rate(precision == "bf16"))
            stock, ours = (statistics.median(times) for times, _ in results)
            cells = [f"{statistics.median(times):.2f} ({min(times):.2f} to {max(times):.2f})" for times, _ in results]
            cells += [f"{stock / ours:.2f}x", ", ".join(f"{memory:.1f}" for _, memory in results)]
            cells += [f"{flops / ours / rate:.0%} of {rate / 1e9:,.0f} GFLOP/s"]
            print(f"| {recipe} | {rows_for(config, args)} | {precision} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
