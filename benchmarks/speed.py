"""Times everything that users call beside its peer, and prints one Markdown table. It uses a GPU if there is one.

    python benchmarks/speed.py [--data DIR] [--groups step finetune] [--match speech-v2-base]

`step` and `finetune` need only torch, transformers and accelerate. The other rows need the `dev` extra and, but for
`metrics`, real files: DIR has librispeech/test.parquet, speech/train.parquet, an4/test.parquet, photos/train.parquet,
sst2/train.parquet, sst2/test.parquet and lm/3gram.arpa. The peer in `beam_search` needs
`pip install --no-deps pyctcdecode pygtrie ufal-kenlm`.
"""

import argparse
import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch
import transformers
from inference_rows import folders, latency, long_audio, transcribe
from profiles import profile
from race import COLUMNS, DEVICE, Row, best_rate, cells, race
from scoring_rows import beam_search, metrics
from training_rows import command, finetune, step

import hf_d2v

GROUPS = {
    group.__name__: group
    for group in (step, command, finetune, transcribe, latency, folders, long_audio, metrics, beam_search)
}
SYNTHETIC = ["step", "finetune", "metrics"]


def chosen_rows(args: argparse.Namespace) -> Iterator[Row]:
    for group in args.groups or (GROUPS if args.data else SYNTHETIC):
        yield from (row for row in GROUPS[group](args) if re.search(args.match, f"{row.what} | {row.input}"))


def print_table(rows: Iterator[Row], seconds: float) -> None:
    """The machine's speed varies, so every share is of the best rate that the whole run has seen."""
    rates, finished = {False: 0.0, True: 0.0}, []
    for row in rows:
        try:
            results = race([row.peer, row.ours, *row.others.values()], seconds)
        except ImportError as error:
            print(f"Not measured, for lack of {error.name}: {row.what}, {row.input}")
            continue
        finished.append((row, results))
        rates[row.bf16] = max(rates[row.bf16], best_rate(row.bf16))
        for line in cells(row, results, rates[row.bf16]):
            print(*line, f"{rates[row.bf16] / 1e9:.0f} GFLOP/s so far", sep=" | ", file=sys.stderr)
    lines = [line for row, results in finished for line in cells(row, results, rates[row.bf16])]
    print("", *(f"| {' | '.join(line)} |" for line in [COLUMNS, ["---"] * len(COLUMNS), *lines]), "", sep="\n")
    limits = (f"{rate / 1e9:,.0f} GFLOP/s in {'bf16' if bf16 else 'fp32'}" for bf16, rate in rates.items() if rate)
    print("The limit:", ", ".join(limits))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--groups", nargs="+", choices=GROUPS)
    parser.add_argument("--match", default="", help="a pattern for the first two cells of the rows to run")
    parser.add_argument("--seconds", type=float, default=12, help="to spend on a row, which has at least two rounds")
    parser.add_argument("--profile", action="store_true", help="say where our time goes, and race nothing")
    args = parser.parse_args()
    if not args.data and {*(args.groups or ())} - {*SYNTHETIC}:
        parser.error(f"without --data, the groups are {', '.join(SYNTHETIC)}")

    hf_d2v.keep_freed_memory()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    name = torch.cuda.get_device_name() if DEVICE.type == "cuda" else torch.cpu.get_capabilities()["cpu_name"]
    print(
        f"{name}, {torch.get_num_threads()} threads, torch {torch.__version__}, transformers {transformers.__version__}"
    )
    with tempfile.TemporaryDirectory() as scratch:
        args.scratch = Path(scratch)
        if args.profile:
            for row in chosen_rows(args):
                print(f"{row.what}, {row.input}: {profile(row.ours())}", flush=True)
        else:
            print_table(chosen_rows(args), args.seconds)


if __name__ == "__main__":
    main()
