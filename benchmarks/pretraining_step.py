"""Times the whole pretraining step beside the stock baseline, and prints a Markdown table.

    python benchmarks/pretraining_step.py [--recipes speech-v1-base] [--clips 2 --seconds 10]

Each contender lives in its own process, so that its peak memory is its own, and they take turns step by step.
"""

import argparse
import multiprocessing
import resource
import statistics
import time
from collections.abc import Callable
from multiprocessing.connection import Connection

import torch
import transformers
from stock import StockPretraining

import hf_d2v
from hf_d2v.models import kernels

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def timed(work: Callable[[], object]) -> float:
    wait = torch.cuda.synchronize if DEVICE.type == "cuda" else lambda: None
    wait()
    start = time.perf_counter()
    work()
    wait()
    return time.perf_counter() - start


def make_batch(config: hf_d2v.D2VAudioConfig, clips: int, seconds: float) -> dict[str, torch.Tensor]:
    generator = torch.Generator().manual_seed(0)
    audio = torch.randn(clips, round(seconds * config.sampling_rate), generator=generator)
    examples = [{"input_values": clip, "seed": i} for i, clip in enumerate(audio)]
    batch = hf_d2v.D2VDataCollatorForPreTraining(config, max_seconds=seconds)(examples)
    return {name: tensor.to(DEVICE) for name, tensor in batch.items()}


def make_step(ours: bool, config: hf_d2v.D2VAudioConfig, bf16: bool, batch: dict) -> Callable[[], None]:
    model = (hf_d2v.D2VAudioForPreTraining if ours else StockPretraining)(config).to(DEVICE)
    optimizer = torch.optim.AdamW([w for w in model.parameters() if w.requires_grad], 1e-5, fused=True)
    model.train()
    model.teacher.eval()

    def step() -> None:
        with torch.autocast(DEVICE.type, torch.bfloat16, enabled=bf16):
            loss = model(**batch).loss if ours else model(batch["input_values"], batch["bool_masked_pos"])
        loss.backward()
        optimizer.step()  # ours moves its teacher here
        optimizer.zero_grad()
        if not ours:
            model.update_teacher()

    return step


def contender(
    pipe: Connection, ours: bool, config: hf_d2v.D2VAudioConfig, bf16: bool, args: argparse.Namespace
) -> None:
    if not args.default_allocator:
        hf_d2v.keep_freed_memory()
    step = make_step(ours, config, bf16, make_batch(config, args.clips, args.seconds))
    while pipe.recv():
        pipe.send(timed(step))
    resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    pipe.send((torch.cuda.max_memory_allocated() if DEVICE.type == "cuda" else resident) / 2**30)


def race(config: hf_d2v.D2VAudioConfig, bf16: bool, args: argparse.Namespace) -> list[tuple[list[float], float]]:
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


def step_flops(config: hf_d2v.D2VAudioConfig, batch: dict) -> float:
    """The products and convolutions of one step. A backward pass costs two forward ones."""
    clips, length = batch["input_values"].shape
    frontend, width = 0, 1
    for out, kernel, stride in zip(config.conv_dim, config.conv_kernel, config.conv_stride, strict=True):
        length = (length - kernel) // stride + 1
        frontend, width = frontend + length * width * out * kernel, out
    d, masked = config.hidden_size, float(batch["bool_masked_pos"].sum(1).float().mean())
    frontend += length * width * d

    def encoder(tokens: float) -> float:
        positions = config.num_conv_pos_embeddings * config.conv_pos_kernel_size / config.num_conv_pos_embedding_groups
        block = 4 * d + 2 * config.intermediate_size + 2 * tokens
        return d * (length * d * positions + tokens * config.num_hidden_layers * block)

    widths = [d] + [config.decoder_size] * config.decoder_layers
    head = length * sum(widths[:-1]) * config.decoder_size * config.decoder_kernel / config.decoder_groups
    student = encoder(length - masked * config.drop_masked_tokens) + head + masked * widths[-1] * d
    return 2 * clips * (3 * frontend + encoder(length) + 3 * config.num_views * student)


def best_rate(bf16: bool) -> float:
    """The machine's best FLOP/s on large products, by either of the routes there are."""
    size = 8192 if DEVICE.type == "cuda" else 2048
    x = torch.randn(size, size, device=DEVICE, dtype=torch.bfloat16 if bf16 else torch.float32)
    products = [lambda: torch.nn.functional.linear(x, x), lambda: kernels.linear(x, x, None)]
    return 2 * size**3 / min(timed(product) for product in products for _ in range(40))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--recipes", nargs="+", default=["speech-v1-base", "speech-v2-base"])
    parser.add_argument("--precisions", nargs="+", default=["fp32"] + ["bf16"] * kernels.fast_bf16(DEVICE))
    parser.add_argument("--clips", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--default_allocator", action="store_true", help="leave glibc's thresholds alone on both sides")
    args = parser.parse_args()

    hf_d2v.keep_freed_memory()
    name = torch.cuda.get_device_name() if DEVICE.type == "cuda" else torch.cpu.get_capabilities()["cpu_name"]
    print(
        f"{name}, {torch.get_num_threads()} threads, torch {torch.__version__}, transformers {transformers.__version__}"
    )
    print(f"{args.clips} clips of {args.seconds:g} s. Seconds a step: median (range) of {args.repeats}.\n")
    print("| recipe | precision | stock | hf-d2v | ratio | peak GiB, stock and ours | share of the limit |")
    print("|---" * 7 + "|")
    for recipe in args.recipes:
        config = hf_d2v.recipe_config(recipe, layerdrop=0)
        flops = step_flops(config, make_batch(config, args.clips, args.seconds))
        for precision in args.precisions:
            before = best_rate(precision == "bf16")
            results = race(config, precision == "bf16", args)
            rate = max(before, best_rate(precision == "bf16"))
            stock, ours = (statistics.median(times) for times, _ in results)
            cells = [f"{statistics.median(times):.2f} ({min(times):.2f} to {max(times):.2f})" for times, _ in results]
            cells += [f"{stock / ours:.2f}x", ", ".join(f"{memory:.1f}" for _, memory in results)]
            cells += [f"{flops / ours / rate:.0%} of {rate / 1e9:,.0f} GFLOP/s"]
            print(f"| {recipe} | {precision} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
