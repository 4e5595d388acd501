"""Data named as a Hub dataset, served by a mock Hub on loopback."""

import json
import subprocess
import sys
import zipfile
from pathlib import PurePosixPath
from urllib.parse import unquote, urlparse

import datasets
import pytest
from helpers import read_log, write_shards
from mock_hub import Handler, MockHub

pytestmark = pytest.mark.slow

SCRIPT = """
import json, sys, datasets, hf_d2v
datasets.config.USE_PARQUET_EXPORT = False  # that is another host
for name, options in json.loads(sys.argv[1]):
    try:
        corpus = hf_d2v.load_corpus(f"someone/{name}", **options)
        print(json.dumps([corpus.split, [item.label or item.text for item in corpus.items]]))
    except hf_d2v.UserError as error:
        print(json.dumps(str(error)))
if sys.argv[2:]:
    settings = {"streaming": True, "shuffle_buffer": 6, "eval_split": "test", "max_steps": 2}
    for name in ("parquet", "tars"):
        hf_d2v.pretrain(sys.argv[2], f"someone/{name}", f"{sys.argv[3]}/{name}", **settings)
"""
CARD = """---
dataset_info:
  splits: [{name: train, num_examples: 3, num_bytes: 1}, {name: test, num_examples: 1, num_bytes: 1}]
configs:
- config_name: default
  data_files: [{split: train, path: a.parquet}, {split: test, path: b.parquet}]
---
"""


class HandlerWithFolders(Handler):
    """Lists a repository's folders too, by which `datasets` finds its splits."""

    def do_GET(self):
        repo, is_tree, rest = unquote(urlparse(self.path).path).removeprefix("/api/datasets/").partition("/tree/")
        if not is_tree:
            return super().do_GET()
        self.commit, _, folder = rest.partition("/")
        files = {PurePosixPath(name): len(content) for name, content in self.server.repos[repo].items()}
        below = {path for file in files for path in (file, *file.parents) if PurePosixPath(folder) in path.parents}
        if "recursive=true" not in self.path.lower():
            below = {path for path in below if path.parent == PurePosixPath(folder)}
        entries = [
            {"type": "file" if path in files else "directory", "path": str(path), "size": files.get(path), "oid": "0"}
            for path in sorted(below)
        ]
        return self.reply(entries) if entries else self.reply(b"", 404, "EntryNotFound")


def load(environment, requests, *more):
    command = [sys.executable, "-c", SCRIPT, json.dumps(requests), *more]
    return list(map(json.loads, subprocess.check_output(command, env=environment, text=True, timeout=200).splitlines()))


@pytest.fixture
def hub(four_clips, tmp_path):
    clips = [file.read_bytes() for file in sorted(four_clips.glob("*.wav"))]
    cells = [{"bytes": clip, "path": None} for clip in clips]
    rows = datasets.Dataset.from_dict({"audio": cells, "sentence": list("abcd")}).cast_column("audio", datasets.Audio())
    rows.select([0, 1, 2]).to_parquet(tmp_path / "a.parquet")
    rows.select([3]).to_parquet(tmp_path / "b.parquet")
    with zipfile.ZipFile(tmp_path / "clips.zip", "w") as archive:
        archive.writestr("cat/0.wav", clips[0])
        archive.writestr("dog/1.wav", clips[1])
    tars = [path.read_bytes() for path in sorted(write_shards(four_clips, tmp_path / "shards", 2, "tar").iterdir())]
    folders = {"train/cat/0.wav": clips[0], "train/dog/1.wav": clips[1], "test/cat/2.wav": clips[2]}
    metadata = b"file_name,text\ntrain/cat/0.wav,NA\ntrain/dog/1.wav,b\ntest/cat/2.wav,c\n"
    repos = {
        "parquet": {name: (tmp_path / name).read_bytes() for name in ("a.parquet", "b.parquet")},
        "classes": folders,
        "listed": folders | {"metadata.csv": metadata},
        "zipped": {"clips.zip": (tmp_path / "clips.zip").read_bytes()},
        "tars": {"train-0.tar": tars[0], "test-0.tar": tars[1]},
    }
    repos["parquet"]["README.md"] = CARD.encode()
    with MockHub() as hub:
        hub.repos |= {f"someone/{name}": files for name, files in repos.items()}
        hub.revisions["someone/parquet"] = {"v1": repos["parquet"] | {"b.parquet": repos["parquet"]["a.parquet"]}}
        hub.RequestHandlerClass = HandlerWithFolders
        yield hub


def test_only_the_wanted_split_is_fetched_and_then_needs_no_connection(hub, tmp_path):
    hub.broken |= {"b.parquet", "test/cat/2.wav", "test-0.tar"}
    environment = hub.environment(tmp_path / "home")
    labelled = {"labelled": True}
    requests = [("parquet", {}), ("classes", labelled), ("listed", {}), ("zipped", labelled), ("tars", {})]
    found = load(environment, requests)
    assert found[:4] == [["train", x] for x in (["a", "b", "c"], ["cat", "dog"], ["NA", "b"], ["cat", "dog"])]
    assert len(found[4][1]) == 2
    assert load(environment | {"HF_HUB_OFFLINE": "1"}, requests) == found


def test_other_splits_revisions_and_streams(hub, recipes, tmp_path):
    test = {"default_split": "test"}
    requests = [
        ("parquet", test),
        ("parquet", test | {"dataset_revision": "v1"}),
        ("listed", test),
        ("parquet", {"split": "dev"}),
        ("zipped", test),
        ("absent", {}),
    ]
    *found, no_split, only_train, absent = load(
        hub.environment(tmp_path / "home"), requests, recipes["pretrain"], tmp_path
    )
    assert found == [["test", ["d"]], ["test", ["a", "b", "c"]], ["test", ["c"]]]
    assert "no split 'dev'" in no_split and "no split 'test', only 'train'" in only_train
    assert absent.startswith("someone/absent is not a local path")
    assert all(read_log(tmp_path / name)[-1]["eval_loss"] > 0 for name in ("parquet", "tars"))
