"""A new modality and a new task each work from one file and its registration, and the package's shape allows that."""

import ast
import graphlib
import importlib.util
import json
import re
from pathlib import Path

import numpy as np
import pytest
import toy_modality
import toy_task
import yaml

import hf_d2v

PACKAGE = Path(hf_d2v.__file__).parent
SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
SHORT = {"batch_size": 8, "learning_rate": 3e-3, "logging_steps": 5, "bf16": False, "dataloader_num_workers": 0}


def write_recipe(folder, **values):
    (folder / "toy.yaml").write_text(yaml.safe_dump(SMALL | SHORT | values))
    return folder / "toy.yaml"


def read_log(run):
    return [json.loads(line) for line in (run / "log.jsonl").read_text().splitlines()]


def test_a_new_modality_is_checked_pretrained_resumed_and_embedded(tmp_path, monkeypatch):
    toy_modality.register(monkeypatch)
    data, run = tmp_path / "series", tmp_path / "run"
    data.mkdir()
    for i in range(16):
        np.save(data / f"{i}.npy", np.sin(np.arange(40 + i) / (2 + i)).astype("float32"))
    masks = {"mask_length": 2, "mask_prob": 0.4, "average_top_k_layers": 1}
    recipe = write_recipe(tmp_path, task="pretrain", modality="series", max_steps=10, **masks)

    found = hf_d2v.check_data(data)
    assert (found["modality"], found["usable"], found["size"]["max"]) == ("series", 16, 55)

    hf_d2v.pretrain(recipe, data, run)
    hf_d2v.pretrain(recipe, data, run, max_steps=20)
    log = read_log(run)
    assert [line["step"] for line in log] == [5, 10, 15, 20]
    assert log[-1]["loss"] < log[0]["loss"]
    assert log[-1]["traces_per_second"] > 0
    assert len(hf_d2v.Predictor(run)(data / "0.npy")["embedding"]) == SMALL["hidden_size"]


def test_a_new_task_runs_on_the_loop(pictures, tmp_path, monkeypatch):
    toy_task.register(monkeypatch)
    images = {"image_size": 8, "patch_size": 4, "eval_fraction": 0.25, "eval_steps": 20}
    recipe = write_recipe(tmp_path, task="finetune", modality="vision", head="inversion", max_steps=60, **images)

    hf_d2v.finetune(recipe, pictures, tmp_path / "run")
    scored = [line for line in read_log(tmp_path / "run") if "eval_accuracy" in line]
    assert [line["step"] for line in scored] == [20, 40, 60]
    assert scored[-1]["eval_accuracy"] == 1
    assert hf_d2v.Predictor(tmp_path / "run").head == "classifier"


@pytest.mark.parametrize("part", ["data", "inference", "metrics", "recipes", "reporting", "tasks", "training"])
def test_no_other_code_asks_which_modality_it_has(part):
    asks = re.compile(r'(modality|noun|\.role) (==|!=|in) [("]|is_audio')
    lines = [line for path in (PACKAGE / part).rglob("*.py") for line in path.read_text("utf-8").splitlines()]
    assert lines
    assert list(filter(asks.search, lines)) == []


def test_no_module_imports_itself_through_others():
    modules = {}
    for path in PACKAGE.rglob("*.py"):
        name = ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)
        modules[name.removesuffix(".__init__")] = name.rpartition(".")[0], ast.parse(path.read_text("utf-8"))

    imports = {name: set() for name in modules}
    for name, (package, tree) in modules.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.ImportFrom) and node.level:
                source = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                submodules = (f"{source}.{alias.name}" for alias in node.names)
                imports[name] |= {submodule if submodule in modules else source for submodule in submodules}
    assert set(graphlib.TopologicalSorter(imports).static_order()) == set(modules)
