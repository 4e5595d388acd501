import json
import string
import tracemalloc

import numpy as np
import pytest
import soundfile
from scripted import LETTER_SECONDS, Scripted, run
from transformers.modeling_outputs import CausalLMOutput

import hf_d2v


@pytest.fixture
def english(monkeypatch, tmp_path):
    return Scripted(monkeypatch, tmp_path / "model", string.ascii_uppercase + "'")


def sentences(count, seed):
    rng = np.random.default_rng(seed)
    words = ["".join(rng.choice(list(string.ascii_uppercase), rng.integers(2, 8))) for _ in range(8 * count)]
    return [" ".join(words[first : first + 8]) for first in range(0, len(words), 8)]


def test_words_stay_as_typed(english, caplog):
    words = hf_d2v.Predictor(english.folder).align(english.samples("HELLO IT'S ME"), "Hello, 42\n\nit’s — mé!")
    assert [(word["word"], word["start"], word["end"], word["line"]) for word in words] == [
        ("Hello,", 0, 0.26, 1),
        ("42", 0.26, 0.26, 1),
        ("it’s", 0.36, 0.56, 3),
        ("—", 0.56, 0.56, 3),
        ("mé!", 0.66, 0.74, 3),
    ]
    assert words[1]["confidence"] is None and "'42'" in caplog.text


@pytest.mark.parametrize("number", ["3.50", "12:30", "1-2"])
def test_a_number_with_a_mark_is_named_as_unspellable(number, english, caplog):
    words = hf_d2v.Predictor(english.folder).align(english.samples("ABOUT TEN OR SO"), f"About {number} or so")
    assert words[1]["confidence"] is None and f"cannot spell 1 word(s), such as '{number}'" in caplog.text


@pytest.mark.parametrize(
    ("transcript", "message"),
    [
        ("1\n00:00:00,000 --> 00:00:02,000\nHello there", "line 2 of the transcript holds a subtitle's times"),
        ("WEBVTT\n\n00:00.000 --> 00:02.000\nHello there", "line 3 of the transcript holds a subtitle's times"),
        (["Hello", "there"], "as one string, not a list"),
    ],
)
def test_a_transcript_is_plain_text(transcript, message, english):
    with pytest.raises(hf_d2v.UserError, match=message):
        hf_d2v.Predictor(english.folder).align(english.samples("HELLO THERE"), transcript)


# A passage is its length in lines, and whether it is spoken, written or both.
@pytest.mark.parametrize(
    "passages",
    [
        [(2, "both"), (1, "written"), (2, "both"), (1, "spoken"), (2, "both")],
        [(30, "written"), (20, "both"), (400, "written"), (20, "both"), (30, "written")],
        [(10, "spoken"), (10, "both"), (100, "spoken"), (10, "both"), (10, "spoken")],
        [(40, "both"), (50, "spoken"), (60, "written"), (40, "both")],
        [(600, "written"), (1, "both"), (600, "written")],
    ],
    ids=["short", "unspoken", "missing", "replaced", "one line of a book"],
)
def test_every_spoken_line_is_found_whatever_else_is_there(passages, english):
    said, written, starts = "", [], []
    for seed, (count, where) in enumerate(passages):
        for line in sentences(count, seed):
            if where != "spoken":
                written.append(line)
                starts.append(len(said) * LETTER_SECONDS if where == "both" else None)
            if where != "written":
                said += f"{line} "
    words = hf_d2v.Predictor(english.folder).align(english.samples(said), "\n".join(written))
    for first_word, start in zip(words[::8], starts, strict=True):
        assert first_word["line_score"] == pytest.approx(0 if start is None else 1, abs=0.01)
        assert start is None or first_word["start"] == pytest.approx(start)
    times = [time for word in words for time in (word["start"], word["end"])]
    assert times == sorted(times)


def test_a_refrain_is_placed_each_time(english):
    text = " ".join(sentences(2, 0) * 60)
    words = hf_d2v.Predictor(english.folder).align(english.samples(text), text)
    starts = [i * LETTER_SECONDS for i, before in enumerate(f" {text}") if before == " "]
    assert [word["start"] for word in words] == pytest.approx(starts)


@pytest.mark.parametrize("said", [sentences(1, 0), sentences(40, 0), [" " * 50]], ids=["clip", "long", "silence"])
def test_another_recordings_transcript_is_refused(said, english, capsys):
    audio = english.recording(" ".join(said))
    status, out, err = run(capsys, "align", "--model", english.folder, audio, "\n".join(sentences(len(said), 1)))
    assert (status, out) == (2, "") and "does not match the recording" in err


def test_silence_is_refused_though_every_letter_has_some_chance_in_it(english, monkeypatch):
    hears = hf_d2v.D2VAudioForCTC.forward

    def hesitates(model, **inputs):
        return CausalLMOutput(logits=hears(model, **inputs).logits / 4)

    monkeypatch.setattr(hf_d2v.D2VAudioForCTC, "forward", hesitates)
    with pytest.raises(hf_d2v.UserError, match="does not match the recording"):
        hf_d2v.Predictor(english.folder).align(np.zeros(48_000, np.float32), "Is there anyone in the house at all?")


def test_an_empty_recording_is_refused(english):
    with pytest.raises(hf_d2v.UserError, match="does not match the recording"):
        hf_d2v.Predictor(english.folder).align(np.zeros(0, np.float32), "Anyone there?")


def test_another_alphabet_is_refused_before_the_model_runs(english):
    with pytest.raises(hf_d2v.UserError, match="cannot spell 83% of the transcript's letters, such as 'Д'"):
        hf_d2v.Predictor(english.folder).align(english.samples("OK"), "Добрый день, OK")
    assert english.frames_heard == 0


def test_the_command_scores_each_line_and_gives_no_cue_to_an_unspoken_one(english, tmp_path, capsys):
    (tmp_path / "text.txt").write_text("Good morning.\r\n(the audience laughs)\r\nSit down.\r\n", encoding="utf-16")
    command = "align", "--model", english.folder, english.recording("GOOD MORNING SIT DOWN"), tmp_path / "text.txt"
    status, out, err = run(capsys, *command, "--lines")
    assert [row.split("\t")[1:] for row in out.splitlines()] == [
        ["start", "end", "text", "score"],
        ["0.0", "0.68", "Good morning.", "1.000"],
        ["0.74", "0.74", "(the audience laughs)", "0.000"],
        ["0.78", "1.22", "Sit down.", "1.000"],
    ]
    assert status == 0 and "1 line(s) score under 0.5, and may not be what is said: 2." in err
    assert [round(line["score"]) for line in json.loads(run(capsys, *command, "--json")[1])["lines"]] == [1, 0, 1]
    assert run(capsys, *command, "--format", "srt")[1].splitlines()[2::4] == ["Good morning.", "Sit down."]


@pytest.mark.parametrize(
    "text",
    ["สวัสดี ครับ ไปไหน", "我用iPhone 15打电话，「好」 吗？", "コーヒー\u3000ください", "Ça va\u202f? Oui", "안녕 하세요"],
)
def test_subtitles_keep_the_spaces_that_were_typed_or_heard(text, monkeypatch, tmp_path, capsys):
    model = Scripted(monkeypatch, tmp_path / "model", text)
    heard = " ".join(text.split())
    options = "--model", model.folder, "--format", "vtt", model.recording(heard)
    assert run(capsys, "align", *options, text)[1].split("\n")[4] == text
    assert run(capsys, "predict", *options)[1].split("\n")[4] == heard


def test_one_channel_is_aligned_or_transcribed(english, tmp_path, capsys):
    both = np.stack([english.samples("WHO IS IT"), english.samples("IT IS ANN")], 1)
    soundfile.write(tmp_path / "call.wav", both, 16_000, "FLOAT")
    options = "--model", english.folder, "--channel", 1, tmp_path / "call.wav"
    assert run(capsys, "predict", *options)[1] == "IT IS ANN\n"
    assert run(capsys, "align", *options, "It is Ann", "--lines")[1].endswith("It is Ann\t1.000\n")


def test_memory_does_not_grow_with_the_alphabet(monkeypatch, tmp_path):
    text = "".join(map(chr, np.random.default_rng(0).permutation(3000) + 0x4E00))
    model = Scripted(monkeypatch, tmp_path / "model", text)
    predictor, samples = hf_d2v.Predictor(model.folder), model.samples(text)
    tracemalloc.start()
    words = predictor.align(samples, text)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert words[-1]["start"] == pytest.approx(2999 * LETTER_SECONDS)
    assert peak < 70e6  # every frame's log-probabilities would take 108 MB
