"""Data named as a Hub dataset, served by a mock Hub on loopback."""

import subprocess
import sys

import datasets
from helpers import read_log
from mock_hub import MockHub

SCRIPT = """
import sys, datasets, hf_d2v
datasets.config.USE_PARQUET_EXPORT = False  # that is another host
print([len(hf_d2v.load_corpus("someone/speech", transcribed=True, split=split)) for split in (None, "test")])
for name, split in [("someone/speech", "dev"), ("someone/absent", None)]:
    try:
        hf_d2v.load_corpus(name, split=split)
    except hf_d2v.UserError as error:
        print(error)
settings = {"streaming": True, "shuffle_buffer": 6, "eval_split": "test", "max_steps": 2}
hf_d2v.pretrain(sys.argv[1], "someone/speech", sys.argv[2], **settings)
"""


def test_a_hub_dataset_by_name(four_clips, recipes, tmp_path):
    cells = [{"bytes": file.read_bytes(), "path": file.name} for file in sorted(four_clips.glob("*.wav"))]
    rows = datasets.Dataset.from_dict({"audio": cells, "sentence": list("abcd")}).cast_column("audio", datasets.Audio())
    with MockHub() as hub:
        for name, part in [("train.parquet", [0, 1, 2]), ("test.parquet", [3])]:
            rows.select(part).to_parquet(tmp_path / name)
            hub.repos.setdefault("someone/speech", {})[name] = (tmp_path / name).read_bytes()
        environment = hub.environment(tmp_path / "home")
        command = [sys.executable, "-c", SCRIPT, recipes["pretrain"], tmp_path / "run"]
        output = subprocess.check_output(command, env=environment, text=True, timeout=120)
    sizes, no_split, no_dataset = output.splitlines()
    assert read_log(tmp_path / "run")[-1]["eval_loss"] > 0
    assert sizes == "[3, 1]"
    assert "dev" in no_split and "train" in no_split
    assert no_dataset.startswith("someone/absent is not a local path")
