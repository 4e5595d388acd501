"""Streams, mixtures and long recordings."""

import json
import os
import signal
from collections import Counter
from contextlib import contextmanager
from itertools import islice

import datasets
import numpy as np
import pytest
import torch
from helpers import read_log, shrunk, weights, write_clip, write_shards

import hf_d2v
from hf_d2v.data.loading import list_rows
from hf_d2v.tasks.unlabelled_data import read
from hf_d2v.training import run_data
from hf_d2v.training.progress import Progress
from hf_d2v.training.run import open_run


@pytest.fixture
def opened(recipes, tmp_path):
    @contextmanager
    def data(source, **settings):
        with open_run("pretrain", recipes["pretrain"], tmp_path / "unused", None, settings) as run:
            yield read(run, source, None)

    return data


def streamed(streaming, buffer):
    return {"streaming": True, "shuffle_buffer": buffer} if streaming else {}


@pytest.mark.parametrize("kind", ["parquet", "tar"])
def test_a_stream_gives_each_row_once_a_pass_and_resumes_anywhere(kind, opened, speech, tmp_path):
    shards = write_shards(speech, tmp_path / "shards", 6, kind)
    with opened(shards, streaming=True, shuffle_buffer=10, max_seconds=9) as data:
        steps = list(islice(data.stream.steps(None), 24))
        drawn = sorted((item.row, item.name) for corpus, _ in steps for item in corpus.items)
        assert [row for row, _ in drawn[:72]] == list(range(72))
        passes = [[name for _, name in drawn[first : first + 24]] for first in (0, 24, 48)]
        assert all(len(set(names)) == 24 for names in passes) and passes[0] != passes[1]
        assert np.mean([sum(item.size for item in corpus.items) for corpus, _ in steps]) == pytest.approx(9, rel=0.1)
        for done in range(1, 12):
            resumed = data.stream.steps(json.loads(json.dumps(steps[done - 1][1])))
            assert [corpus.items for corpus, _ in islice(resumed, 5)] == [
                corpus.items for corpus, _ in steps[done:][:5]
            ]


@pytest.mark.slow
def test_a_streamed_run_resumes_exactly_with_other_workers(recipes, speech, tmp_path, monkeypatch):
    def run(name, **options):
        settings = {"streaming": True, "shuffle_buffer": 20, "eval_data": other} | options
        hf_d2v.pretrain(recipes["pretrain"], shards, tmp_path / name, **settings)

    shards, steps = write_shards(speech, tmp_path / "shards"), iter(range(1, 9))
    other = write_clip(tmp_path / "other/a.wav", 2)
    run("whole")
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Progress, "step", lambda _: next(steps) == 5 and os.kill(os.getpid(), signal.SIGTERM))
        run("broken", dataloader_num_workers=1)
    run("broken")
    torch.testing.assert_close(weights(tmp_path / "broken"), weights(tmp_path / "whole"), atol=1e-6, rtol=0)
    assert read_log(tmp_path / "whole")[-1]["eval_loss"] > 0


@pytest.mark.slow
def test_a_damaged_shard_is_named_and_a_stream_of_rubbish_stops(recipes, speech, tmp_path):
    shards, settings = write_shards(speech, tmp_path / "shards", 6), {"streaming": True, "shuffle_buffer": 30}
    (shards / "train-0.parquet").write_bytes((shards / "train-0.parquet").read_bytes()[:5000])
    hf_d2v.pretrain(recipes["pretrain"], shards, tmp_path / "run", **settings)
    skip = json.loads((tmp_path / "run/skipped.jsonl").read_text())
    assert skip == {"name": f"{shards}/train-0.parquet, from row 0", "reason": "the shard is damaged"}
    (shards / "train-1.parquet").write_bytes(b"PAR1" + bytes(50) + (shards / "train-1.parquet").read_bytes()[54:])
    with pytest.raises(hf_d2v.UserError, match="2 of the 6 shards"):
        hf_d2v.pretrain(recipes["pretrain"], shards, tmp_path / "worse", **settings)

    cells = [{"bytes": (speech / "voice0_0.wav").read_bytes() if i % 2 else b"rubbish"} for i in range(400)]
    stream = datasets.Dataset.from_dict({"audio": cells}).to_iterable_dataset(2)
    with pytest.raises(hf_d2v.UserError, match="cannot be used: the file is damaged"):
        hf_d2v.pretrain(recipes["pretrain"], stream, tmp_path / "bad", **settings)
    with pytest.raises(hf_d2v.UserError, match="cannot be streamed"):
        hf_d2v.pretrain(recipes["pretrain"], speech, tmp_path / "loose", **settings)


@pytest.mark.parametrize("family", ["vision-v2-tiny", "text-v2-tiny"])
def test_images_and_text_stream(family, pictures, reviews, tmp_path):
    if family.startswith("text"):
        (source := tmp_path / "lines.txt").write_text(reviews.read_text())
    else:
        cells = [{"bytes": path.read_bytes(), "path": path.name} for path in sorted(pictures.rglob("*.png"))]
        datasets.Dataset.from_dict({"image": cells}).to_parquet(source := tmp_path / "images.parquet")
    settings = shrunk(family) | {"streaming": True, "shuffle_buffer": 16, "batch_size": 8, "logging_steps": 1}
    hf_d2v.pretrain(family, source, tmp_path / "run", max_steps=12, **settings)
    log = read_log(tmp_path / "run")
    assert log[-1]["epoch"] >= 1 and log[-1]["loss"] < log[0]["loss"]


def test_what_comes_before_the_damage_in_a_shard_is_used(speech, tmp_path):
    (tmp_path / "a.txt").write_bytes(b"fine\n" * 15_000 + b"caf\xe9\n")
    *chunks, skip = list_rows(tmp_path / "a.txt", "text", streaming=True)[1].shards[0]()
    used = sum(len(chunk.cells["text"]) for chunk in chunks)  # text is decoded some thousand bytes at a time
    assert 13_000 < used <= 15_000 and skip.name.endswith(f"from row {used}") and "not UTF-8" in skip.reason
    archive = write_shards(speech, tmp_path / "shards", 1, "tar") / "train-0.tar"
    os.truncate(archive, archive.stat().st_size * 2 // 3)
    chunk, skip = list_rows(archive, "audio", streaming=True)[1].shards[0]()
    assert len(chunk.cells["audio"]) > 12 and "damaged" in skip.reason


@pytest.fixture
def short_and_long(tmp_path):
    for name, count, seconds in [("short", 30, 0.5), ("long", 6, 1.4)]:
        for i in range(count):
            write_clip(tmp_path / name / f"{i}.wav", seconds, seed=i)
        rows = [f"{i}.wav,{name}" for i in range(count)]
        (tmp_path / name / "metadata.csv").write_text("\n".join(["file_name,text", *rows]))
    return [tmp_path / "short", tmp_path / "long"]


@pytest.mark.parametrize("streaming", [False, True])
def test_sources_are_mixed_by_their_share_of_the_audio(streaming, opened, short_and_long):
    sources = [write_shards(path, path.with_suffix(".shards")) if streaming else path for path in short_and_long]
    with opened(sources, data_weights=[1, 3], **streamed(streaming, 50)) as data:
        if streaming:
            items = [item for corpus, _ in islice(data.stream.steps(None), 300) for item in corpus.items]
        else:
            items = [data.train.corpus.items[i] for step in range(300) for i in data.plan.batch(step)[1]]
    seconds = Counter()
    for item in items:
        seconds[item.text] += item.size
    assert seconds["long"] / seconds.total() == pytest.approx(0.75, abs=0.02)
    assert seconds.total() / 300 == pytest.approx(data.step_size, rel=0.05)


def test_a_stream_with_other_weights_starts_afresh(opened, short_and_long):
    sources, settings = (
        [write_shards(x, x.with_suffix(".shards")) for x in short_and_long],
        {"streaming": True, "shuffle_buffer": 20},
    )
    with opened(sources, **settings) as data:
        data._positions[9] = list(islice(data.stream.steps(None), 9))[-1][1]
        position = data.position(9)
    with opened(sources, data_weights=[1, 3], **settings) as data:
        resumed, fresh = (next(data.training_batches(9, 1, x)[1])[0].items for x in (position, None))
    assert resumed == fresh


def test_several_sources_fine_tune_together(recipes, short_and_long, tmp_path):
    hf_d2v.finetune(recipes["finetune"], short_and_long, tmp_path / "run", max_steps=1)
    assert set("shortlong") <= json.loads((tmp_path / "run/vocab.json").read_text()).keys()
    with pytest.raises(hf_d2v.UserError, match="one number for each"):
        hf_d2v.finetune(recipes["finetune"], short_and_long, tmp_path / "other", data_weights=[1])


@pytest.mark.parametrize("streaming", [False, True])
def test_a_long_recording_weighs_by_its_length(streaming, opened, tmp_path):
    samples = hf_d2v.load_audio(write_clip(tmp_path / "data/long.wav", 60))
    (tmp_path / "data/metadata.csv").write_text("file_name,text\nlong.wav,a")
    source = write_shards(tmp_path / "data", tmp_path / "shards", 1) if streaming else tmp_path / "data"
    with opened(source, batch_seconds=6, speed_perturbation=0, **streamed(streaming, 40)) as data:
        dataset, sampler = data.training_batches(0, 1, None)
        heard = [example["input_values"] for index in islice(sampler, 10) for example in dataset[index]]
    assert np.array_equal(np.sort(np.concatenate(heard)), np.sort(samples))


@pytest.mark.parametrize("seconds", [1, 30])
def test_a_stream_takes_the_chosen_channel(seconds, opened, tmp_path):
    path = write_clip(tmp_path / "a.wav", seconds, channels=2)
    source = datasets.Dataset.from_dict({"audio": [path.read_bytes()]}).to_iterable_dataset()
    with opened(source, channel=1, **streamed(True, 4)) as data:
        corpus, _ = next(data.stream.steps(None))
    assert np.isin(hf_d2v.load_audio(corpus.input(corpus.items[0])), hf_d2v.load_audio(path, channel=1)).all()


def test_a_packed_corpus_trains_the_same(pretrained, recipes, speech, tmp_path, monkeypatch):
    monkeypatch.setattr(run_data, "MANY", 1)
    hf_d2v.pretrain(recipes["pretrain"], speech, tmp_path, dataloader_num_workers=1)
    torch.testing.assert_close(weights(tmp_path), weights(pretrained), atol=1e-6, rtol=0)
