"""Time and memory to the first step of `hf-d2v pretrain`, as the manifest grows, and memory over a longer run.

    python benchmarks/start_up.py SCRATCH [--rows 100000 1000000] [--steps 2000]

Every row has a file of its own in SCRATCH: a hard link to one of some hundred clips, so that it takes little room.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import soundfile

CLIPS = 200


def manifest(scratch: Path, rows: int) -> Path:
    if not (path := scratch / f"{rows}.csv").exists():
        rng, names = np.random.default_rng(0), [f"{row // 1000}/{row}.wav" for row in range(rows)]
        for row, name in enumerate(names):
            if not row % 1000:
                (scratch / name).parent.mkdir(parents=True, exist_ok=True)
            if not (scratch / name).exists():
                if row < CLIPS:
                    soundfile.write(scratch / name, rng.uniform(-0.5, 0.5, rng.integers(16_000, 128_000)), 16_000)
                else:
                    os.link(scratch / names[row % CLIPS], scratch / name)
        lines = (f"{name},a transcript of about the usual length for row {name},{name[:3]}\n" for name in names)
        path.write_text("file_name,text,speaker\n" + "".join(lines))
    return path


def watch(data: Path, cache: Path, steps: int) -> dict[int, tuple[float, float]]:
    """Seconds since the start, and resident MiB, at each logged step."""
    with tempfile.TemporaryDirectory() as output:
        command = [sys.executable, "-m", "hf_d2v", "pretrain", "speech-v2-tiny", "--data", data, "--output_dir", output]
        command += [f"--max_steps={steps}", f"--logging_steps={max(1, steps // 10)}", "--batch_seconds=8"]
        start, seen, log = time.perf_counter(), {}, Path(output, "log.jsonl")
        job = psutil.Popen(command, env=os.environ | {"HF_ASSETS_CACHE": str(cache)}, stderr=subprocess.DEVNULL)
        while job.poll() is None:
            for line in log.read_text().split("\n")[len(seen) : -1] if log.exists() else ():
                seen[json.loads(line)["step"]] = time.perf_counter() - start, job.memory_info().rss / 2**20
            time.sleep(0.05)
    return seen


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--rows", type=int, nargs="+", default=[1000, 100_000, 1_000_000])
    parser.add_argument("--steps", type=int, default=2000)
    args = parser.parse_args()
    print("| rows | first start, s | once indexed, s | MiB at the first step |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as cache:
        for rows in args.rows:
            (first, _), (again, memory) = (watch(manifest(args.scratch, rows), Path(cache), 3)[1] for _ in range(2))
            print(f"| {rows:,} | {first:.1f} | {again:.1f} | {memory:,.0f} |", flush=True)
        if args.steps:
            seen = watch(manifest(args.scratch, rows), Path(cache), args.steps)
            print("\nMiB by step:", ", ".join(f"{step}: {memory:,.0f}" for step, (_, memory) in seen.items()))


if __name__ == "__main__":
    main()
