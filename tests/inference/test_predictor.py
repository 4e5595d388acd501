import json
import shutil

import numpy as np
import pandas
import pytest
import transformers
from helpers import each_kind, noise, small_config, small_model
from hypothesis import given
from hypothesis import strategies as st

import hf_d2v
from hf_d2v.data.processors import train_tokenizer, vocabulary_fields
from hf_d2v.inference.batching import in_batches
from hf_d2v.modalities.audio import windows
from hf_d2v.models.pooling import window_starts


def blocks(length):
    return np.array_split(np.arange(length, dtype=np.float64), 7)


@each_kind
@pytest.mark.parametrize("length", [16_000 * 95 + 7, 0, 399, 16_000 * 700, 400, 16_000 * 60 + 1, 16_000 * 38 + 1])
def test_windows_give_each_frame_once_and_in_order(kind, length):
    config = small_config(kind)
    hop, cut = config.inputs_to_logits_ratio, list(windows.with_context(config, blocks(length)))
    assert max(len(samples) for _, samples in cut) <= 38 * 16_000
    firsts = np.concatenate([samples[::hop][windows.counted_frames(config, window)] for window, samples in cut])
    assert np.array_equal(firsts, np.arange(config.num_frames(length)) * hop)


@given(st.integers(1, 300), st.integers(1, 50))
def test_a_stream_is_cut_as_the_classifier_cuts_a_whole_clip(length, size):
    cut = [samples.tolist() for _, samples in windows.side_by_side(size, blocks(length))]
    assert cut == [list(range(start, min(length, start + size))) for start in window_starts(length, size)]


@given(st.lists(st.integers(0, 30), max_size=40), st.integers(1, 40))
def test_batches_keep_to_their_budget_and_the_order(lengths, budget):
    def network(arrays):
        assert len(arrays) == 1 or len(arrays) * max(map(len, arrays)) <= budget
        return list(map(len, arrays))

    pieces = [(i, np.zeros(length)) for i, length in enumerate(lengths)]
    assert list(in_batches(network, pieces, budget)) == list(enumerate(lengths))


def test_an_encoder_gives_the_same_embedding_alone_and_in_company(pretrained):
    predictor, clips = hf_d2v.Predictor(pretrained), [clip.numpy() for clip in noise(9000, 10_000, 300)]
    for i, result in predictor.predict(clips):
        assert result["embedding"] == pytest.approx(predictor(clips[i])["embedding"], abs=1e-4)


@pytest.fixture(scope="module")
def text_encoder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("text-encoder")
    tokenizer = train_tokenizer([["a fine film", "a dull plot"]], 300)
    small_model("text-v2-tiny", "encoder", **vocabulary_fields(tokenizer)).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return hf_d2v.Predictor(folder)


def test_a_string_is_one_text_and_a_table_is_refused(text_encoder):
    assert list(text_encoder.predict("a fine film")) == [(0, text_encoder("a fine film"))]
    table = pandas.DataFrame({"text": ["a fine film", "a dull plot"]})
    assert len(list(text_encoder.predict(table["text"]))) == 2
    for sources in (table, table.to_dict("list"), table.assign(label=1).to_dict("records")):
        with pytest.raises(hf_d2v.UserError, match=r"give one column|neither a text nor a pair"):
            list(text_encoder.predict(sources))


def test_a_pair_of_texts_is_a_tuple_and_not_a_list(text_encoder):
    assert text_encoder(("a fine film", "a dull plot")) != text_encoder("a fine film")
    with pytest.raises(hf_d2v.UserError, match="a list is not one input"):
        text_encoder(["a fine film", "a dull plot"])


def test_a_missing_text_does_not_cost_the_others(text_encoder):
    failed = []
    results = text_encoder.predict(["a film", float("nan"), "a plot"], lambda position, _: failed.append(position))
    assert ([position for position, _ in results], failed) == ([0, 2], [1])


def test_integer_samples_are_scaled(tmp_path):
    hf_d2v.D2VAudioModel(small_config("mel", do_normalize=False)).save_pretrained(tmp_path)
    predictor = hf_d2v.Predictor(tmp_path)
    samples = np.random.default_rng(0).integers(-9000, 9000, 8000, np.int16)
    ((_, result),) = predictor.predict(samples)
    assert result["embedding"] == pytest.approx(predictor(samples / 2**15)["embedding"], abs=1e-4)


def test_the_rows_of_one_array_are_not_taken_for_many_inputs(tmp_path):
    small_model("vision-v2-tiny", "encoder").save_pretrained(tmp_path / "vision")
    predictor = hf_d2v.Predictor(tmp_path / "vision")
    colour = np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8)
    for image in (colour, colour[..., 0]):
        assert list(predictor.predict(image)) == [(0, predictor(image))]
        assert len(list(predictor.predict(np.stack([image, image])))) == 2

    hf_d2v.D2VAudioModel(small_config("mel")).save_pretrained(tmp_path / "audio")
    with pytest.raises(hf_d2v.UserError, match="must be mono"):
        list(hf_d2v.Predictor(tmp_path / "audio").predict(np.zeros((800, 2))))


def test_no_sound_gives_no_text(recogniser):
    assert hf_d2v.Predictor(recogniser)(np.zeros(0)) == {"text": ""}


def test_a_head_and_a_vocabulary_of_different_sizes_are_named(tmp_path):
    hf_d2v.D2VAudioForCTC(small_config(vocab_size=9)).save_pretrained(tmp_path)
    hf_d2v.build_processor(["ab"]).save_pretrained(tmp_path)
    with pytest.raises(hf_d2v.UserError, match="5 tokens but a head with 9"):
        hf_d2v.Predictor(tmp_path)


def test_windows_meet_in_pauses():
    audio, pauses = np.random.default_rng(0).normal(size=50 * 16_000).astype(np.float32), [8, 15, 24, 33, 41]
    for second in pauses:
        audio[second * 16_000 - 4800 : second * 16_000 + 4800] = 0
    seams = [window.first / 16_000 for window, _ in windows.with_context(hf_d2v.D2VAudioConfig(), [audio])]
    assert seams == pytest.approx([0, *pauses], abs=0.1)


def test_a_converted_processor_masks_its_padding_whatever_its_source_said(recogniser, tmp_path):
    source = shutil.copytree(recogniser, tmp_path / "source", ignore=shutil.ignore_patterns("checkpoint-*"))
    settings = json.loads((source / "tokenizer_config.json").read_text()) | {"return_attention_mask": False}
    (source / "tokenizer_config.json").write_text(json.dumps(settings))
    hf_d2v.convert(source, tmp_path / "converted")
    processor = transformers.AutoProcessor.from_pretrained(tmp_path / "converted")
    batch = processor([np.ones(900), np.ones(500)], sampling_rate=16_000, padding=True, return_tensors="np")
    assert batch["attention_mask"].sum(1).tolist() == [900, 500]
