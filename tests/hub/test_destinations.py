"""What a push may publish, replace and delete, and what is fetched from the Hub."""

import gzip
import json
import os
import shutil

import pytest
import torch
from helpers import small_model, weights
from mock_hub import Client, MockHub
from safetensors.torch import load

import hf_d2v

pytestmark = pytest.mark.slow
FOREIGN = {"config.json": b"{}", "pytorch_model.bin": b"theirs", "tokenizer.json": b"{}", "onnx/model.onnx": b"x"}
OTHER_FILES = {".gitattributes": b"", "notes.txt": b"mine"}


@pytest.fixture(scope="module")
def connection(tmp_path_factory):
    with MockHub() as hub, Client(hub, tmp_path_factory.mktemp("home")) as client:
        yield hub, client


@pytest.fixture
def hub(connection):
    connection[0].reset()
    return connection[0]


@pytest.fixture
def command(connection):
    return connection[1]


def save(folder):
    """A recogniser with new random weights."""
    processor = hf_d2v.build_processor(["a b"], language="pt-BR")
    small_model("speech-v1-base", "ctc", vocab_size=len(processor.tokenizer)).save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder


@pytest.fixture
def model(tmp_path):
    return save(tmp_path / "model")


def assert_holds(files, folder):
    torch.testing.assert_close(load(files["model.safetensors"]), weights(folder), atol=0, rtol=0)


def test_a_public_repository_needs_its_own_word(hub, command, model):
    hub.repos["me/asr"], hub.private["me/asr"] = {"README.md": b"soon"}, False
    for flags in ([], ["--overwrite"]):
        status, errors = command("push", model, "asr", *flags)
        assert status == 2 and "--public" in errors and hub.repos["me/asr"] == {"README.md": b"soon"}
    assert command("push", model, "asr", "--public")[0] == 0
    assert_holds(hub.repos["me/asr"], model)


def test_a_private_repository_goes_public_only_with_the_model_in_it(hub, command, model):
    hub.refusals = 1
    status, errors = command("push", model, "asr", "--public")
    assert status == 2 and "can be repeated" in errors and errors.count("\n") == 1 and hub.private["me/asr"]
    assert command("push", model, "asr")[0] == 0 and hub.private["me/asr"]
    assert command("push", model, "asr", "--public")[0] == 0 and not hub.private["me/asr"]


@pytest.mark.parametrize("theirs", [FOREIGN, {"model.safetensors": b"theirs"}, {"language_model/5.arpa": b"theirs"}])
def test_another_model_needs_its_own_word_and_then_leaves_nothing_behind(theirs, hub, command, model):
    before = theirs | OTHER_FILES | {"LICENSE": b"theirs"}
    hub.repos["me/asr"] = dict(before)
    for flags in ([], ["--public"]):
        status, errors = command("push", model, "asr", *flags)
        assert status == 2 and "--overwrite" in errors and hub.repos["me/asr"] == before
    assert command("push", model, "asr", "--overwrite")[0] == command("push", model, "fresh")[0] == 0
    assert hub.repos["me/asr"].keys() == hub.repos["me/fresh"].keys() | OTHER_FILES.keys()
    assert_holds(hub.repos["me/asr"], model)


def test_a_folder_may_update_its_own_model_until_another_replaces_it(hub, command, model, tmp_path):
    assert command("push", model, "asr")[0] == 0
    hub.repos["me/asr"] |= {"d2v_gone.py": b"", "language_model/old.arpa": b"", "onnx/model.onnx": b"mine"}
    moved = save(model.rename(tmp_path / "moved"))
    assert command("push", moved, "asr")[0] == 0
    assert_holds(hub.repos["me/asr"], moved)
    assert not {"d2v_gone.py", "language_model/old.arpa", "pushed.json"} & hub.repos["me/asr"].keys()
    assert hub.repos["me/asr"]["onnx/model.onnx"] == b"mine"

    other = save(tmp_path / "model")
    assert command("push", other, "asr")[0] == 2
    assert command("push", other, "asr", "--overwrite")[0] == 0
    assert command("push", moved, "asr")[0] == 2


def test_a_folder_without_a_note_knows_its_model_by_the_weights(hub, command, model):
    assert command("push", model, "asr")[0] == 0
    (model / "pushed.json").unlink()
    assert command("push", model, "asr")[0] == 0


@pytest.mark.parametrize(
    ("files", "private", "may_write", "fix"),
    [
        (None, True, False, "hf auth login"),
        ({}, True, False, "hf auth login"),
        ({}, False, True, "--hub_private_repo false"),
        (FOREIGN, True, True, "--hub_overwrite"),
    ],
)
def test_a_run_is_refused_before_it_starts(files, private, may_write, fix, hub, command, recipes, speech, tmp_path):
    hub.may_write = may_write
    if files is not None:
        hub.repos["me/run"], hub.private["me/run"] = dict(files), private
    folder = tmp_path / "run"
    status, errors = command("finetune", recipes["finetune"], "--data", speech, "--output_dir", folder, "--push_to_hub")
    assert status == 2 and fix in errors and not folder.exists() and hub.repos.get("me/run") == files


def test_a_run_that_is_made_longer_updates_its_model(hub, command, recipes, speech, tmp_path):
    hub.repos["me/run"] = dict(FOREIGN)
    words = ["pretrain", recipes["pretrain"], "--data", speech, "--output_dir", tmp_path / "run", "--push_to_hub"]
    assert command(*words, "--max_steps=1", "--hub_overwrite")[0] == command(*words, "--max_steps=2")[0] == 0
    assert_holds(hub.repos["me/run"], tmp_path / "run")


@pytest.mark.parametrize("name", ["lm.arpa", "lm.txt", "lm.arpa.gz"])
def test_only_the_language_model_leaves_its_folder(name, hub, command, model, tmp_path):
    folder, text = model / "language_model", tmp_path / "patients.txt"
    text.write_text("a b\nb a\n")
    hf_d2v.build_lm(text, tmp_path / "lm.arpa")
    arpa = (tmp_path / "lm.arpa").read_bytes()
    (folder / "drafts").mkdir(parents=True)
    (folder / name).write_bytes(gzip.compress(arpa) if name.endswith(".gz") else arpa)
    (folder / "attrs.json").write_text("{}")
    (folder / "patients.txt.gz").write_bytes(gzip.compress(text.read_bytes()))
    for place in (model, folder, folder / "drafts", folder / "patients.arpa"):
        shutil.copy(text, place)
    assert command("push", model, "asr")[0] == 0
    sent = {path for path in hub.repos["me/asr"] if "/" in path or "patients" in path}
    assert sent == {f"language_model/{name}", "language_model/attrs.json"}


def test_a_revision_is_fetched_with_its_own_vocabulary(hub, command, model, tmp_path):
    assert command("push", model, "asr")[0] == 0
    hub.revisions["me/asr"], hub.repos["me/asr"] = {"v1": hub.repos["me/asr"]}, {"vocab.json": b"{}"}
    assert command("convert", "me/asr", tmp_path / "out", "--model_revision", "v1")[0] == 0
    assert_holds(hub.revisions["me/asr"]["v1"], tmp_path / "out")
    assert {"a", "b"} < json.loads((tmp_path / "out/vocab.json").read_text()).keys()

    status, errors = command("convert", "me/asr", tmp_path / "none", "--model_revision", "v2")
    assert status == 2 and "no branch, tag or commit v2" in errors
    status, errors = command("convert", model, tmp_path / "none", "--model_revision", "v1")
    assert status == 2 and "is local" in errors


def test_a_gated_model_says_why(hub, command, tmp_path):
    hub.repos["lab/gated"], hub.gated = {"config.json": b"{}"}, {"lab/gated"}
    status, errors = command("convert", "lab/gated", tmp_path / "out")
    assert status == 2 and "it is gated" in errors and "awaiting a review" in errors


def test_converting_into_the_working_folder_keeps_that_folder(model, tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    hf_d2v.convert(model, ".")
    assert "config.json" in os.listdir() and not any(name.startswith(".") for name in os.listdir())
