"""Transcribing, classifying and embedding files, in fp32 with the same weights on both sides."""

import io
import subprocess
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import arithmetic
import numpy as np
import torch
import transformers
from race import DEVICE, Row
from stock import stock_config

import hf_d2v
from hf_d2v.data.processors import train_tokenizer
from hf_d2v.modalities import inputs_for

RECOGNISER, ASR, RATE = "facebook/wav2vec2-base-960h", "automatic-speech-recognition", 16_000
# A quarter of Base's width and a third of its depth, so that an hour of audio takes the peer under a minute.
NARROW = {
    "hidden_size": 192,
    "num_hidden_layers": 4,
    "num_attention_heads": 3,
    "intermediate_size": 768,
    "conv_dim": [128] * 7,
}
COLD = f"""import sys, soundfile, transformers
print(transformers.pipeline("{ASR}", sys.argv[1])(soundfile.read(sys.argv[2], dtype="float32")[0]))"""


def rows_of(args: Namespace, name: str) -> list[dict[str, Any]]:
    import pyarrow.parquet

    return pyarrow.parquet.read_table(args.data / f"{name}.parquet").to_pylist()


def as_files(args: Namespace, name: str, column: str, count: int) -> list[str]:
    (folder := args.scratch / name).mkdir(parents=True, exist_ok=True)
    cells = [row[column] for row in islice(cycle(rows_of(args, name)), count)]
    paths = [folder / f"{i}{Path(cell['path']).suffix}" for i, cell in enumerate(cells)]
    for path, cell in zip(paths, cells, strict=True):
        path.write_bytes(cell["bytes"])
    return list(map(str, paths))


def sound(path: str) -> np.ndarray:
    import soundfile

    return soundfile.read(path, dtype="float32")[0]


def recogniser(args: Namespace) -> tuple[str, Any]:
    """The converted one's folder and config."""
    if not (folder := args.scratch / "recogniser").exists():
        hf_d2v.convert(RECOGNISER, folder)
    return str(folder), transformers.AutoConfig.from_pretrained(folder)


def random_model(args: Namespace, config: Any, kind: str, processor: Any) -> tuple[str, str]:
    """A stock model's folder, and the converted one's."""
    stock, ours = args.scratch / f"{kind}-{config.hidden_size}", args.scratch / f"ours-{kind}-{config.hidden_size}"
    if not ours.exists():
        getattr(transformers, kind)(stock_config(config, num_labels=20)).save_pretrained(stock)
        processor.save_pretrained(stock)
        hf_d2v.convert(stock, ours)
    return str(stock), str(ours)


def warmed(run: Callable[[list[Any]], list[Any]], inputs: list[Any], first: Any, references: Any) -> Callable[[], Any]:
    def work() -> dict[str, str]:
        results = run(inputs)
        if not references:
            return {}
        from hf_d2v.metrics.edits import error_rates

        return {"note": f"WER {error_rates([result['text'] for result in results], references)['wer']:.2%}"}

    run([inputs[0] if first is None else first])
    return work


def by_pipeline(
    task: str, model: str, inputs: list[Any], first: Any = None, references: Any = None, **options: Any
) -> Any:
    pipeline = transformers.pipeline(task, model, device=DEVICE, **options)
    read = sound if task in (ASR, "audio-classification") else str
    return warmed(lambda sources: pipeline(list(map(read, sources))), inputs, first, references)


def in_windows(model: str, inputs: list[str], first: str) -> Any:
    """The stock pipeline for classes has no chunks of its own."""
    pipeline, size = transformers.pipeline("audio-classification", model, device=DEVICE), 30 * RATE
    return warmed(
        lambda paths: pipeline(np.split(x := sound(paths[0]), range(size, len(x), size))), inputs, first, None
    )


def by_predictor(model: str, inputs: list[Any], first: Any = None, references: Any = None) -> Any:
    predictor = hf_d2v.Predictor(model)
    return warmed(lambda sources: [result for _, result in predictor.predict(sources)], inputs, first, references)


def by_call(model: str, inputs: list[str], references: Any = None) -> Any:
    """Padded batches of six, as they come."""
    network = transformers.AutoModelForCTC.from_pretrained(model).to(DEVICE)
    processor = transformers.AutoProcessor.from_pretrained(model)

    @torch.inference_mode()
    def run(paths: list[str]) -> list[dict[str, str]]:
        clips = ([sound(path) for path in paths[first : first + 6]] for first in range(0, len(paths), 6))
        batches = (
            processor(batch, sampling_rate=RATE, padding=True, return_tensors="pt").to(DEVICE) for batch in clips
        )
        return [{"text": x} for batch in batches for x in processor.batch_decode(network(**batch).logits.argmax(-1))]

    return warmed(run, inputs, None, references)


def from_cold(*words: str) -> Callable[[], Any]:
    return partial(subprocess.run, [sys.executable, *words], check=True, capture_output=True)


def audio_flops(config: Any, paths: list[str]) -> float:
    """Long audio counts as windows of 10 s."""
    sizes = [len(sound(path)) for path in paths]
    return sum(
        arithmetic.inference(config, n if n < 40 * RATE else 10 * RATE) * (1 if n < 40 * RATE else n / 10 / RATE)
        for n in sizes
    )


def transcribe(args: Namespace) -> Iterator[Row]:
    (model, config), texts = recogniser(args), [row["text"] for row in rows_of(args, "librispeech/test")]
    for count in (6, 60):
        files = as_files(args, "librispeech/test", "audio", count)
        same = {"inputs": files, "references": texts[:count]}
        others = {
            "Transcribing by `pipeline`": partial(by_pipeline, ASR, model, **same),
            "Transcribing by a plain call": partial(by_call, model, **same),
        }
        sides = partial(by_pipeline, ASR, RECOGNISER, **same), partial(by_predictor, model, **same)
        yield Row("Transcribing by `predict`", f"{count} files", *sides, 2, audio_flops(config, files), others=others)


def joined(args: Namespace, seconds: int) -> str:
    import soundfile

    clips = [sound(io.BytesIO(row["audio"]["bytes"])) for row in rows_of(args, "librispeech/test")]
    soundfile.write(path := args.scratch / f"{seconds}.flac", np.resize(np.concatenate(clips), seconds * RATE), RATE)
    return str(path)


def latency(args: Namespace) -> Iterator[Row]:
    (model, config), clip = recogniser(args), [joined(args, 3)]
    sides = [[partial(by_call, name, clip), partial(by_pipeline, ASR, name, clip)] for name in (RECOGNISER, model)]
    for what, pair in zip(("a plain call", "`pipeline`"), zip(*sides, strict=True), strict=True):
        yield Row(f"Latency of {what}", "3 s", *pair, 1, audio_flops(config, clip))
    ours = partial(from_cold, "-m", "hf_d2v", "predict", "--model", model, *clip)
    yield Row("Cold start of `hf-d2v predict`", "3 s", partial(from_cold, "-c", COLD, RECOGNISER, *clip), ours, 1)


def folders(args: Namespace) -> Iterator[Row]:
    audio, vision, text = hf_d2v.D2VAudioConfig(), hf_d2v.D2VVisionConfig(), hf_d2v.D2VTextConfig()
    sentences = [row["sentence"] for row in rows_of(args, "sst2/test")]
    tokenizer = train_tokenizer([[row["sentence"] for row in rows_of(args, "sst2/train")]], 30_000)
    for noun, config, kind, task, batch_size, counts in [
        ("clips", audio, "Data2VecAudioForSequenceClassification", "audio-classification", 1, (6, 50)),
        ("images", vision, "Data2VecVisionForImageClassification", "image-classification", 8, (4, 56)),
        ("texts", text, "Data2VecTextForSequenceClassification", "text-classification", 8, (24, 400)),
    ]:
        stock, ours = random_model(args, config, kind, tokenizer if noun == "texts" else inputs_for(config).processor)
        for count in counts:
            if noun == "texts":
                inputs = sentences[:count]
                flops = sum(arithmetic.inference(config, len(ids)) for ids in tokenizer(inputs)["input_ids"])
            else:
                inputs = as_files(
                    args, *(("an4/test", "audio") if noun == "clips" else ("photos/train", "image")), count
                )
                flops = audio_flops(config, inputs) if noun == "clips" else count * arithmetic.inference(config, 0)
            sides = (
                partial(by_pipeline, task, stock, inputs, batch_size=batch_size),
                partial(by_predictor, ours, inputs),
            )
            yield Row(f"Classifying {noun} by `predict`", f"{count} {noun}", *sides, 2, flops)


def long_audio(args: Namespace) -> Iterator[Row]:
    letters, first = hf_d2v.build_processor(["ABCDEFGHIJKLMNOPQRSTUVWXYZ'"]), joined(args, 3)
    for seconds, described, fields in [(90, "90 s, Base", {}), (3600, "1 hour, 192 wide", NARROW)]:
        config, files = hf_d2v.D2VAudioConfig(vocab_size=len(letters.tokenizer), **fields), [joined(args, seconds)]
        flops = audio_flops(config, files)
        stock, ours = random_model(args, config, "Data2VecAudioForCTC", letters)
        peer = partial(by_pipeline, ASR, stock, files, first, chunk_length_s=20, stride_length_s=2)
        yield Row("Transcribing one file", described, peer, partial(by_predictor, ours, files, first), 2, flops)
        stock, ours = random_model(args, config, "Data2VecAudioForSequenceClassification", letters.feature_extractor)
        sides = partial(in_windows, stock, files, first), partial(by_predictor, ours, files, first)
        yield Row("Tagging one file", described, *sides, 2, flops)
