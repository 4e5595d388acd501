import gzip
import json
import math
import re
import shutil
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
from helpers import SHARED, needs_shared
from hypothesis import given
from hypothesis import strategies as st
from scripted import Scripted, run

import hf_d2v
from hf_d2v.data.text.vocabulary import Alphabet
from hf_d2v.inference import kneser_ney, transcription
from hf_d2v.inference.language_model import LanguageModel, LibrarySearch
from hf_d2v.inference.subtitles import subtitles
from hf_d2v.inference.words import text_of

needs_lm = pytest.mark.skipif(not find_spec("ctc_beam_decoder"), reason="needs the lm extra")
ALPHABET = Alphabet(hf_d2v.build_processor(["ABCEHLOT 你好号"]).tokenizer)
CONFIG = SimpleNamespace(inputs_to_logits_ratio=320, sampling_rate=16_000, vocab_size=len(ALPHABET.characters))


def heard(*frames):
    """A frame is a character, `_` for the blank, or the shares of several."""
    chances = np.full((len(frames), CONFIG.vocab_size), 1e-6)
    for row, frame in zip(chances, frames, strict=True):
        for character, share in (frame if isinstance(frame, dict) else {frame: 1}).items():
            row[ALPHABET.ids.get(character, ALPHABET.blank)] = share
    return np.log(chances / chances.sum(1, keepdims=True)).astype(np.float32)


def model_of(folder, text, name="lm.arpa", **options):
    (folder / "text.txt").write_text(text, encoding="utf-8")
    hf_d2v.build_lm(folder / "text.txt", folder / name, **options)
    return LanguageModel.open(folder / name)


def decode(log_probs, n_best=1, timestamps=False, **options):
    return transcription.Transcriber(CONFIG, ALPHABET, **options)([log_probs], n_best, timestamps)


@needs_lm
def test_a_kenlm_binary_decodes_as_its_arpa_file(tmp_path):
    """KenLM wrote `hello.kenlm` from this same model."""
    models = model_of(tmp_path, "HELLO A\nA CAT"), LanguageModel.open(Path(__file__).with_name("hello.kenlm"))
    expected, got = (decode(heard(*"A C", {"A": 0.45, "O": 0.55}, "T"), n_best=2, lm=lm) for lm in models)
    assert got == expected and got["text"] == "A CAT"


@needs_lm
@given(st.lists(st.sampled_from([*"_CAT ", {"A": 0.5, "_": 0.5}, {"C": 0.3, " ": 0.7}]), min_size=1, max_size=25))
def test_passing_over_idle_frames_changes_no_beam(frames):
    lm = LanguageModel.open(Path(__file__).with_name("hello.kenlm"))
    search, log_probs = (
        LibrarySearch(ALPHABET, CONFIG.vocab_size, 20, lm, ()),
        heard(*(x for x in frames for _ in "12")),
    )
    expected = search.decoder.decode_beams(log_probs[:, search.columns], 20)[:3]
    got = search(log_probs, 3)
    assert [score for _, score in got] == pytest.approx([beam[-1] for beam in expected], abs=1e-4)
    assert ALPHABET.spell(got[0][0]) in [beam[0] for beam in expected if beam[-1] > expected[0][-1] - 1e-4]


@pytest.mark.parametrize(
    "decoder", ["greedy", "beam", *(pytest.param(name, marks=needs_lm) for name in ("words", "characters", "hotwords"))]
)
def test_every_decoder_keeps_doubled_letters_and_times_its_words(decoder, tmp_path):
    options = {"greedy": {}, "beam": {"num_beams": 8}, "hotwords": {"hotwords": ["cat"]}}.get(decoder)
    if options is None:
        options = {"lm": model_of(tmp_path, "HELLO A\nA CAT", unit=decoder[:4])}
    result = decode(heard(*"_HEL_LO_ _", {"A": 0.8, "E": 0.2}, "_"), timestamps=True, **options)
    assert result == {
        "text": "HELLO A",
        "words": [
            {"word": "HELLO", "start": 0.02, "end": 0.14, "confidence": pytest.approx(1, abs=1e-3)},
            {"word": "A", "start": 0.2, "end": 0.22, "confidence": pytest.approx(0.8, abs=1e-3)},
        ],
    }
    assert decode(heard(), **options) == {"text": ""}


@needs_lm
@pytest.mark.parametrize(
    ("text", "name"), [("A CAT\nA HAT", "lm.arpa"), ("a cat\na hat", "lm.arpa"), ("A CAT", "lm.ARPA.gz")]
)
def test_a_word_model_in_any_case_mends_a_near_miss_and_allows_new_words(text, name, tmp_path):
    lm, doubtful = model_of(tmp_path, text, name), heard(*"A C", {"O": 0.55, "A": 0.45}, *"T BELT")
    assert [decode(doubtful)["text"], decode(doubtful, lm=lm)["text"]] == ["A COT BELT", "A CAT BELT"]


@needs_lm
def test_a_character_model_picks_between_near_ties_without_spaces(tmp_path):
    doubtful = heard("你", "_", {"号": 0.52, "好": 0.48})
    result = decode(doubtful, timestamps=True, lm=model_of(tmp_path, "你好\n你好\n号", order=2))
    assert (decode(doubtful)["text"], result["text"]) == ("你号", "你好")
    assert [word["word"] for word in result["words"]] == ["你", "好"]


@needs_lm
def test_hot_words_and_n_best_lists():
    doubtful = heard({"B": 0.7, "C": 0.2, "H": 0.1}, *"AT")
    assert decode(doubtful, hotwords=["hat"])["text"] == "HAT"
    expected = [
        {"text": f"{c}AT", "score": pytest.approx(math.log(p), abs=1e-3)}
        for c, p in zip("BCH", (0.7, 0.2, 0.1), strict=True)
    ]
    assert decode(heard("你", "_", {"号": 0.6, "好": 0.4}, "你"), hotwords=["你好", ""])["text"] == "你好你"
    for hotwords in (["B52"], "B52"):  # a string is one word
        with pytest.raises(hf_d2v.UserError, match="cannot spell the hot word 'B52'"):
            decode(doubtful, hotwords=hotwords)
    assert decode(doubtful, n_best=3)["n_best"] == expected


@needs_lm
@pytest.mark.parametrize(
    "respell",
    [
        lambda text: text.encode(),
        lambda text: text.replace("\n", " \n").encode(),
        lambda text: text.replace("\t", "  ").replace("=", " = ").encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: f"Made by another toolkit\n\n{text}".encode("utf-16"),
        lambda text: gzip.compress(text.replace("\n", "\t\n").encode()),
    ],
    ids=["plain", "trailing spaces", "spaces for tabs", "Notepad", "PowerShell", "gzipped"],
)
def test_an_arpa_file_loads_quietly_however_it_is_spelled(respell, monkeypatch, tmp_path, capfd):
    model = Scripted(monkeypatch, tmp_path / "model", "ACHT")
    plain = model_of(tmp_path, "A CAT\nA HAT").path
    (tmp_path / "other.arpa").write_bytes(respell(plain.read_text()))
    command = "predict", "--model", model.folder, model.recording("A CAT"), "--n_best", 2, "--json", "--lm"
    expected = run(capfd, *command, plain)[1]
    assert run(capfd, *command, tmp_path / "other.arpa") == (0, expected, "")


@needs_lm
def test_a_wrong_language_model_is_explained(tmp_path):
    with pytest.raises(hf_d2v.UserError, match="cannot spell the words"):
        decode(heard("A"), lm=model_of(tmp_path, "добрый день"))
    with pytest.raises(hf_d2v.UserError, match="not an ARPA"):
        LanguageModel.open(tmp_path / "text.txt")
    model_of(tmp_path, "A CAT", "cut.arpa")
    (tmp_path / "cut.arpa").write_text((tmp_path / "cut.arpa").read_text()[:-30])
    with pytest.raises(hf_d2v.UserError, match="cannot read"):
        decode(heard("A"), lm=LanguageModel.open(tmp_path / "cut.arpa"))


@pytest.mark.parametrize("options", [{}, {"num_beams": 4}, pytest.param({"hotwords": ["cot"]}, marks=needs_lm)])
@given(frames=st.text("AL_ ", max_size=200), blocks=st.integers(1, 9))
def test_passages_lose_and_double_nothing(frames, blocks, options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(transcription, "PASSAGE_SECONDS", 0.8)
        frames = re.sub(r"(.)\1{9,}", r"\1", frames).replace("__", "_" * 45)
        result = transcription.Transcriber(CONFIG, ALPHABET, **options)(np.array_split(heard(*frames), blocks), 1, True)
    assert result["text"] == " ".join(re.sub(r"(.)\1+", r"\1", frames).replace("_", "").split())
    times = [time for word in result["words"] for time in (word["start"], word["end"])]
    assert times == sorted(times) and text_of(result["words"]) == result["text"]


def test_subtitles_break_at_pauses_and_stay_text():
    times = [("<b>A&B", 0.5, 1), ("-->", 1.1, 1.2), ("你", 3661, 3661.2), ("好", 3661.2, 3661.5)]
    words = [dict(zip(("word", "start", "end"), row, strict=True)) for row in times]
    words[-1]["space_before"] = ""
    assert subtitles(words, "vtt") == (
        "WEBVTT\n\n1\n00:00:00.500 --> 00:00:01.600\n&lt;b&gt;A&amp;B --&gt;\n\n"
        "2\n01:01:01.000 --> 01:01:01.900\n你好\n"
    )
    assert subtitles(words, "srt").startswith("1\n00:00:00,500 --> 00:00:01,600\n‹b›A&B --›\n\n2\n")


@given(st.lists(st.lists(st.sampled_from("abcd"), min_size=1, max_size=8), min_size=1, max_size=30), st.integers(2, 5))
def test_a_built_model_is_a_distribution_after_every_history(sentences, order):
    rows = [line.rstrip().split("\t") for line in kneser_ney.arpa_lines(kneser_ney.count_grams(sentences, order))]
    table = {tuple(row[1].split()): [10 ** float(x) for x in (row[0], *row[2:])] for row in rows if row[1:]}

    def chance(gram):
        return table[gram][0] if gram in table else table.get(gram[:-1], [1, 1])[1] * chance(gram[1:])

    vocabulary = [gram for gram in table if len(gram) == 1]
    for history in [(), ("z",), *(gram for gram in table if len(gram) < order)]:
        assert sum(chance(history + word) for word in vocabulary) == pytest.approx(1, abs=1e-4)


@needs_lm
def test_the_commands_from_text_to_a_model_that_carries_its_lm(recogniser, four_clips, tmp_path, capsys, monkeypatch):
    def printed(*words):
        status, out, err = run(capsys, *words)
        assert status == 0, err
        return out

    monkeypatch.chdir(tmp_path)
    shutil.copytree(recogniser, "model")
    clip, said = four_clips / "voice0_0.wav", (four_clips / "metadata.csv").read_text().splitlines()[1].split(",")[1]
    printed("lm", "build", four_clips / "metadata.csv", "lm.arpa.gz", "--model", "model")
    assert gzip.decompress((tmp_path / "lm.arpa.gz").read_bytes()).startswith(b"\\data\\")
    tuned = json.loads(printed("lm", "tune", "--model", "model", "--data", four_clips, "--lm", "lm.arpa.gz", "--json"))
    assert (tuned["clips"], tuned["skipped"], tuned["trained_on"]) == (4, 0, 4) and "lower case" in tuned["text_rules"]
    hf_d2v.convert("model", "copy")
    assert (
        tuned["wer"] == 0
        and hf_d2v.Predictor("copy").lm.alpha == tuned["alpha"]
        and not hf_d2v.Predictor("copy", "none").lm
    )
    assert printed("predict", "--model", "copy", clip, "--n_best", 2).splitlines()[0].endswith(said)
    assert printed("predict", "--model", "copy", clip, "--format", "vtt").splitlines()[4] in said

    timed = printed("predict", "--model", "copy", clip, "--timestamps")
    assert printed("align", "--model", "copy", clip, said) == timed and len(timed.splitlines()) == 1 + len(said.split())
    (tmp_path / "one.json").write_text(
        json.dumps([{"wav": clip.name, "text": f"{said} more", "speaker_id": 1}], indent=1)
    )
    printed("evaluate", "--model", "copy", "--data", "one.json", "--data_dir", four_clips, "--errors", "errors.jsonl")
    errors = json.loads((tmp_path / "errors.jsonl").read_text())
    assert errors["clip"].startswith("line 2") and errors["edits"][-1] == {
        "edit": "delete",
        "reference": "more",
        "prediction": "",
    }


def test_a_ten_minute_recording_keeps_its_words_in_order(recogniser, four_clips, tmp_path):
    predictor, clip = hf_d2v.Predictor(recogniser), hf_d2v.load_audio(four_clips / "voice0_0.wav")
    soundfile.write(tmp_path / "long.flac", np.resize(clip, 600 * 16_000), 16_000)
    times = [
        time
        for word in predictor(tmp_path / "long.flac", timestamps=True)["words"]
        for time in (word["start"], word["end"])
    ]
    assert times == sorted(times) and 0 <= times[0] < 2 and 598 < times[-1] <= 600


@needs_shared
def test_an_irstlm_file_opens():
    lm = LanguageModel.open(SHARED / "data/lm/3gram.arpa")
    assert len(lm.words) == 37_208 and not lm.over_characters
