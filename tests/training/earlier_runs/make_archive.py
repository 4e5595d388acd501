"""Writes `RELEASE.tar.xz`: tiny runs of the installed release, with their data and the commands that made them.

Run it once for each release, with that release installed. Never write an archive again with a later one.
"""

import json
import os
import shutil
import signal
import sys
import tarfile
import tempfile
from contextlib import chdir, suppress
from itertools import count
from pathlib import Path
from unittest.mock import patch

import av
import numpy as np
import soundfile
from PIL import Image

import hf_d2v
from hf_d2v.training.progress import Progress

RATE = 8000
RUN = {"max_steps": 4, "save_steps": 2, "logging_steps": 1, "bf16": False}
NO_DROPOUT = {"hidden_dropout": 0, "attention_dropout": 0, "layerdrop": 0, "drop_path_rate": 0}
BLOCK = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
BLOCK |= {"average_top_k_layers": 1, "decoder_size": 8, "decoder_groups": 4}
OBJECTIVE = {"decoder_layers": 1, "decoder_dropout": 0, "mask_noise_std": 0, "num_views": 2}
SPEECH = {"num_mel_bins": 8, "conv_dim": [4, 4], "conv_kernel": [3, 4], "conv_stride": [1, 2]}
SPEECH |= {"num_conv_pos_embeddings": 1, "conv_pos_kernel_size": 3, "num_conv_pos_embedding_groups": 4}
AUDIO_HEAD = {"batch_seconds": 2, "mask_time_prob": 0, "mask_feature_prob": 0, "final_dropout": 0}
PRETRAIN_SPEECH = BLOCK | OBJECTIVE | SPEECH | {"batch_seconds": 2, "min_seconds": 0}
TEXT = BLOCK | {"tokenizer_name": None, "vocab_size": 270, "max_length": 8, "max_position_embeddings": 12}

# Each run's recipe, data and options. `start` is the finished `pretrain-speech`.
RUNS = {
    "pretrain-speech": ("speech-v2-tiny", "clips/plain.csv", PRETRAIN_SPEECH),
    "pretrain-base-recipe": ("speech-v2-base", "clips/plain.csv", PRETRAIN_SPEECH | {"eval_fraction": 0.2}),
    "pretrain-text": ("text-v2-tiny", "lines.txt", TEXT | OBJECTIVE | {"batch_size": 2, "eval_data": "lines.txt"}),
    "finetune-ctc": (
        "ctc-tiny",
        "clips/plain.csv",
        BLOCK | SPEECH | AUDIO_HEAD | {"eval_fraction": 0.2, "text_case": "lower", "remove_punctuation": True},
    ),
    "finetune-from-start": (
        "ctc-10m",
        "clips/plain.csv",
        AUDIO_HEAD | {"model": "start", "eval_data": "clips/few.csv"},
    ),
    "finetune-odd-lengths": ("ctc-tiny", "clips/all.csv", AUDIO_HEAD | {"model": "start", "eval_fraction": 0.2}),
    "finetune-spans": (
        "classify-audio-tiny",
        "clips/spans.csv",
        AUDIO_HEAD | {"model": "start", "eval_fraction": 0.3, "mixup_prob": 0},
    ),
    "finetune-images": (
        "classify-image-tiny",
        "pictures",
        BLOCK | {"image_size": 8, "patch_size": 4, "batch_size": 4, "eval_fraction": 0.25},
    ),
}
KEPT_FINISHED = ("pretrain-speech", "finetune-ctc")


def tone(index, seconds):
    return (0.3 * np.sin(np.arange(round(seconds * RATE)) * 2 * np.pi / (4 + index))).astype(np.float32)


def encode(path, samples, codec, **options):
    with av.open(path, "w", options=options) as container:
        stream = container.add_stream(codec, RATE, layout="mono")
        frame = av.AudioFrame.from_ndarray(samples[None], "fltp", "mono")
        frame.sample_rate = RATE
        container.mux([*stream.encode(frame), *stream.encode(None)])


def write_data():
    Path("clips").mkdir()
    names = ["0.wav", "1.flac", "2.mp3", "3.ogg", "4.m4a", "5.mp3", "6.mp3", *(f"{i}.wav" for i in range(7, 12))]
    for index, name in enumerate(names):
        path, samples = f"clips/{name}", tone(index, 0.5 + 0.03 * index)
        if name == "4.m4a":
            encode(path, samples, "aac")
        elif name == "5.mp3":  # with no length in a header
            encode(path, samples, "libmp3lame", write_xing="0")
        else:
            soundfile.write(path, samples, RATE)
    Path("clips/6.mp3").write_bytes(2 * Path("clips/6.mp3").read_bytes())  # joined, so its header tells only half

    words = ["Ma no.", "No, ma!", "It's on"]
    rows = [f'{name},"{words[i % 3]}",{"a" if i < 7 else "bc"[i % 2]}' for i, name in enumerate(names)]
    Path("clips/all.csv").write_text("\n".join(["file_name,text,speaker", *rows]))
    Path("clips/plain.csv").write_text("\n".join(["file_name,text,speaker", *rows[:3], rows[4], *rows[7:]]))
    Path("clips/few.csv").write_text("\n".join(["file_name,text,speaker", *rows[:2]]))
    spans = [f"{i}.wav,{start},{start + 0.3},{'xy'[i % 2]}" for i in range(7, 12) for start in (0.05, 0.4)]
    Path("clips/spans.csv").write_text("\n".join(["file_name,start,end,label", *spans]))

    Path("lines.txt").write_text("".join(f"Line {i} of a short text.\n" for i in range(12)))
    rng = np.random.default_rng(0)
    for index in range(8):
        folder = Path("pictures", ["dark", "light"][index % 2])
        folder.mkdir(parents=True, exist_ok=True)
        pixels = rng.integers(0, 100, (10, 10, 3), np.uint8) + np.uint8(150 * (index % 2))
        Image.fromarray(pixels).save(folder / f"{index}.png")


def interrupt_at_step_2(train):
    steps, real = count(1), Progress.step

    def step(progress):
        real(progress)
        if next(steps) == 2:
            os.kill(os.getpid(), signal.SIGINT)

    with patch.object(Progress, "step", step), suppress(KeyboardInterrupt):
        train()


def write_runs():
    """`unfinished/` has each run at step 2, `finished/` some at step 4, and `expected/` all their logs and weights."""
    commands = {}
    for folder in ("unfinished", "finished", "expected"):
        Path(folder).mkdir()
    for name, (recipe, data, options) in RUNS.items():
        task = name.partition("-")[0]
        commands[name] = arguments = {"recipe": recipe, "data": data, "output_dir": "run"} | RUN | NO_DROPOUT | options

        def train(task=task, arguments=arguments):
            getattr(hf_d2v, task)(**arguments)

        interrupt_at_step_2(train)
        shutil.copytree("run", f"unfinished/{name}")
        train()
        shutil.copy("run/model.safetensors", f"expected/{name}.safetensors")
        shutil.copy("run/log.jsonl", f"expected/{name}.jsonl")
        if name in KEPT_FINISHED:
            shutil.copytree("run", f"finished/{name}")
        if name == "pretrain-speech":
            shutil.copytree("run", "start", ignore=shutil.ignore_patterns("checkpoint-*"))
        shutil.rmtree("run")
    Path("commands.json").write_text(json.dumps(commands, indent=2))


if __name__ == "__main__":
    archive = Path(__file__).resolve().with_name(f"{sys.argv[1]}.tar.xz")
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        write_data()
        write_runs()
        with tarfile.open(archive, "x:xz", preset=9) as tar:
            tar.add(".")
