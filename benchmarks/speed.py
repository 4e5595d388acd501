"""Times everything that users call beside its peer, and prints one Markdown table. It uses a GPU if there is one.

    python benchmarks/speed.py [--data DIR] [--groups step finetune] [--match speech-v2-base]

`step` and `finetune` need only torch, transformers and accelerate. The other rows need the `dev` extra and, but for
`metrics`, real files: DIR has librispeech/test.parquet, speech/train.parquet, an4/test.parquet, photos/train.parquet,
sst2/train.parquet, sst2/test.parquet and lm/3gram.arpa. The peer in `beam_search` needs
`pip install --no-deps pyctcdecode pygtrie ufal-kenlm`.
"""

import argparse
import re
import tempfile
from pathlib import Path

import torch
import transformers
from inference_rows import folders, latency, long_audio, transcribe
from race import COLUMNS, DEVICE, measure
from scoring_rows import beam_search, metrics
from training_rows import command, finetune, step

import hf_d2v

GROUPS = {
    group.__name__: group
    for group in (step, command, finetune, transcribe, latency, folders, long_audio, metrics, beam_search)
}
SYNTHETIC = ["step", "finetune", "metrics"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--groups", nargs="+", choices=GROUPS)
    parser.add_argument("--match", default="", help="a pattern for the first two cells of the rows to run")
    parser.add_argument("--seconds", type=float, default=20, help="to spend on a row, which has at least two rounds")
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
    print(f"\n| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|")
    rates: dict[bool, float] = {}
    with tempfile.TemporaryDirectory() as scratch:
        args.scratch = Path(scratch)
        for group in args.groups or (GROUPS if args.data else SYNTHETIC):
            for row in GROUPS[group](args):
                for cells in (
                    measure(row, args.seconds, rates) if re.search(args.match, f"{row.what} | {row.input}") else ()
                ):
                    print(f"| {' | '.join(cells)} |", flush=True)
    print(
        "\nThe limit:",
        ", ".join(f"{rate / 1e9:,.0f} GFLOP/s in {'bf16' if x else 'fp32'}" for x, rate in rates.items()),
    )


if __name__ == "__main__":
    main()
