import re
import runpy
import sys

from helpers import ROOT, weights


def run(monkeypatch, script, *words):
    monkeypatch.setattr(sys, "argv", [script, *map(str, words)])
    runpy.run_path(str(ROOT / "examples" / script))


def test_the_examples_pretrain_and_finetune(speech, tmp_path, monkeypatch, capsys):
    run(monkeypatch, "pretrain_with_trainer.py", speech, tmp_path / "encoder", 3)
    assert weights(tmp_path / "encoder")["teacher.num_updates"] == 3
    run(monkeypatch, "finetune_ctc_with_trainer.py", tmp_path / "encoder", speech, tmp_path / "ctc", 3)
    assert re.search(r"WER \d+", capsys.readouterr().out)


def test_the_cards_snippets_run(recogniser, pretrained, four_clips, capsys):
    def snippet(folder):
        code = re.search(r"```python\n(.*?)```", (folder / "README.md").read_text(), re.DOTALL)[1]
        names = {}
        exec(code.replace("MODEL", str(folder)).replace("recording.wav", str(four_clips / "voice0_0.wav")), names)
        return names

    assert snippet(pretrained)["frames"].shape[-1] == 24
    snippet(recogniser)
    assert f"voice0_0.wav,{capsys.readouterr().out.strip()}," in (four_clips / "metadata.csv").read_text()


def test_the_manuals_snippet_runs():
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    names = {}
    exec(code, names)
    assert names["wer"].name == "wer"
