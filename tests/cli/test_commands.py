import json
import shlex
import shutil
import subprocess
import sys

import pytest
from helpers import read_log

from hf_d2v_cli.main import main


@pytest.fixture
def run(capsys, tmp_path, monkeypatch, speech, recipes, pretrained, recogniser, four_clips):
    """Runs a command line in an empty folder. Returns the exit status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    places = {"speech": speech, "encoder": pretrained, "model": recogniser, "four": four_clips, **recipes}

    def run(line):
        capsys.readouterr()
        try:
            main(shlex.split(line.format(**places)))
        except SystemExit as stop:
            return stop.code, *capsys.readouterr()
        return 0, *capsys.readouterr()

    return run


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-c", "from hf_d2v_cli.main import main; main(['--help'])"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "quickstart" in result.stdout
    assert "torch" not in result.stderr and "transformers" not in result.stderr


def test_flags_override_the_recipe(run, tmp_path):
    status, out, _ = run("pretrain {pretrain} --data {speech} --output-dir a --max-steps=2 --gradient_checkpointing")
    assert (status, out, len(read_log(tmp_path / "a"))) == (0, "", 2)
    assert run("finetune {finetune} --model a --data {speech} --output_dir b --max_steps 3")[0] == 0
    assert len(read_log(tmp_path / "b")) == 3


def test_evaluate_and_predict(run, four_clips):
    scores = json.loads(run("evaluate --model {model} --data {four} --json")[1])
    assert (scores["wer"], scores["clips"], scores["skipped"]) == (0, 4, 0)
    assert run("evaluate --model {model} --data {four}")[1].startswith("WER 0.00%")
    said = [line.split(",")[1] for line in (four_clips / "metadata.csv").read_text().splitlines()[1:]]
    assert [json.loads(line)["text"] for line in run("predict --model {model} {four} --json")[1].splitlines()] == said
    assert run("predict --model {model} {four}/voice0_0.wav")[1] == said[0] + "\n"


def test_one_bad_file_does_not_cost_the_others(run, tmp_path):
    (tmp_path / "bad.wav").write_text("not audio")
    (tmp_path / "empty.wav").touch()
    status, out, err = run("predict --model {model} bad.wav {four} empty.wav")
    assert (status, len(out.splitlines())) == (2, 4)
    assert "bad.wav: the file is damaged" in err and "empty.wav: the file is empty" in err


def test_recipes_are_listed(run):
    listed = {line.split()[0] for line in run("recipes")[1].splitlines()}
    assert listed >= {"speech-v1-large", "speech-v2-tiny", "ctc-960h", "ctc-tiny"}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("pretrain {pretrain} --data nowhere --output_dir out", "nowhere does not exist"),
        ("pretrain {pretrain} --data no/train.csv --output_dir out", "no/train.csv does not exist"),
        ("pretrain {pretrain} --data . --output_dir out", "holds no recordings"),
        ("pretrain {pretrain} --data {speech} --output_dir out --audio_column wave", "no column 'wave'"),
        ("pretrain {pretrain} --data {speech} --output_dir out --max_stpes 3", "did you mean max_steps"),
        ("pretrain {pretrain} --data {speech} --ouput_dir out", "did you mean --output_dir"),
        ("pretrain {pretrain} --data {speech} --output_dir out --max_steps", "--max_steps cannot be"),
        ("pretrain {pretrain} --data {speech} --output_dir out --report_to nonesuch", "no such tracker"),
        ("pretrain {pretrain} --data {speech} --output_dir out --min_seconds 9", "shorter than --min_seconds 9"),
        ("pretrain {pretrain} --data {speech} --output_dir out --teacher_shares nose", "nose"),
        ("pretrain --max_steps 9 speech-v2-tiny --data {speech} --output_dir out", "recipe comes first"),
        ("pretrain speech-v2-tny --data {speech} --output_dir out", "did you mean speech-v2-tiny"),
        ("pretrain ctc-tiny --data {speech} --output_dir out", "a recipe for `hf-d2v finetune`"),
        ("finetune ctc-tiny --data {speech} --output_dir out --text_column words", "no column 'words'"),
        ("finetune ctc-tiny --data {speech} --output_dir out --model ./nowhere", "neither a model folder"),
        ("finetune ctc-tiny --data {speech} --output_dir {encoder} --model {encoder}", "another --output_dir"),
        ("evaluate --model {encoder} --data {speech}", "no head to score"),
        ("evaluate --model {model} --data {speech} --jsn", "did you mean --json"),
        ("evaluate --model {model} --data {four} --data {speech}", "--data is given more than once"),
        ("finetune ctc-tiny --data {speech} --output_dir out --seed 1 --seed=2", "--seed is given more than once"),
        ("evaluate --model {model} --data {four} --language Turkish", "BCP 47"),
        ("predict --model {model} {four} --top_k 2", "--top_k is for a classifier"),
        ("predict --model {model} {four} --threshold 0.2", "--threshold is for"),
        ("predict --model {model} {four} --text_column words", "is for a model that takes text"),
        ("push {model} asr --split test", "--split needs --data"),
        ("align --model {model} {four}/voice0_0.wav texts/gone", "texts/gone does not exist"),
        ("predict --model {model} gone.wav", "gone.wav does not exist"),
        ("convert gone.pt out", "neither a model folder"),
        ("pretrain speech-continue --data {speech} --output_dir out", "name one with --model"),
        ("pretrain vision-continue --data {speech} --output_dir out --model {encoder}", "is for audio"),
        ("finetune tag-tiny --data {speech} --output_dir out", "no label column"),
        ("predict --model {encoder} {four} --timestamps", "classify or tag audio"),
        ("export {model} out --to transformers", "num_mel_bins is 64, not 0"),
        ("push {model} a/b/c", "not a Hub repository"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_nothing(line, message, run, tmp_path):
    status, out, err = run(line)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_quickstart(run):
    status, out, err = run("quickstart")
    assert status == 0 and "synthetic" in err
    assert float(out.split("voices: ")[1].split("%")[0]) < 10
    assert "Text rules: lower case, punctuation removed\n60 clips scored, 0 skipped, from runs" in out
    assert "hf-d2v pretrain speech-v2-tiny --data" in out


def test_check_names_duplicates_and_unusable_rows(run, four_clips, tmp_path):
    clip = four_clips / "voice0_0.wav"
    shutil.copyfile(clip, tmp_path / "copy.wav")
    (tmp_path / "a.csv").write_text(f"file_name,text\n{clip},ma\ncopy.wav,no\ngone.wav,ma\n")
    status, out, _ = run("check a.csv")
    assert (status, out.split(",")[0]) == (0, "2 usable clips")
    assert "Duplicates: 1" in out and "Unusable rows: 1\n  line 4, gone.wav: no such file" in out
    assert json.loads(run("check a.csv --json")[1])["characters"] == dict.fromkeys("mano", 1)


def test_report_prints_each_verdict_and_the_page(run, tmp_path, pretrained, recogniser):
    status, out, _ = run("report {encoder} {model} --output both.html")
    verdicts = [line for line in out.splitlines() if not line.startswith(" ")]
    assert (status, verdicts) == (0, [f"{pretrained}: healthy", f"{recogniser}: healthy", "both.html"])
    assert "<svg" in (tmp_path / "both.html").read_text()
