import csv
import json
import os
import subprocess
import sys

import pytest
from scripted import Scripted, run

import hf_d2v


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse these file names")
@pytest.mark.parametrize("flags", [[], ["--timestamps"], ["--n_best", "2"]])
def test_names_and_words_stay_one_cell_of_text(flags, monkeypatch, tmp_path, capsys):
    monkeypatch.chdir(tmp_path)
    model = Scripted(monkeypatch, tmp_path / "model", "=A1")
    names = [model.recording("=A1", name).name for name in ("a\tb\rc\u2028d.wav", "=1+1.wav", '"x.wav')]
    out = run(capsys, "predict", "--model", model.folder, *names, *flags)[1]
    rows = [row for row in csv.reader(out.splitlines(), delimiter="\t") if row[0] != "file"]
    assert list(dict.fromkeys(row[0] for row in rows)) == ["a b c d.wav", "'=1+1.wav", "'\"x.wav"]
    assert len({len(row) for row in rows}) == 1 and "'=A1" in rows[0]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse this file name")
def test_json_stays_valid_for_a_name_that_is_not_utf_8(monkeypatch, tmp_path, capsysbinary):
    model = Scripted(monkeypatch, tmp_path / "model", "A")
    path = model.recording("A", os.fsdecode(b"na\xefve.wav"))
    out = run(capsysbinary, "predict", "--model", model.folder, path, "--json")[1]
    assert json.loads(out.decode("utf-8")) == {"file": str(path), "text": "A"}


def test_check_prints_every_character(tmp_path, capsys):
    characters = [chr(0x4E00 + i) for i in range(300)]
    (tmp_path / "text.txt").write_text("".join(characters), encoding="utf-8")
    out = run(capsys, "check", tmp_path / "text.txt")[1]
    assert [character for character in characters if character not in out] == []


def test_a_reader_that_has_gone_is_no_error():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-c", "from hf_d2v_cli.main import main; main(['--help'])"]
    environment = os.environ | {"PYTHONUNBUFFERED": ""}
    result = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, env=environment)
    os.close(writer)
    assert (result.returncode, result.stderr) == (0, b"")


def test_a_missing_extra_is_explained(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "ctc_beam_decoder", None)
    with pytest.raises(hf_d2v.UserError, match=r"It installs on x86-64 Linux with glibc 2\.35"):
        hf_d2v.Predictor(Scripted(monkeypatch, tmp_path / "model", "A").folder, hotwords=["a"])
