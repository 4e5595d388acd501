"""Data named as a Hub dataset, served by a mock Hub on loopback."""

import subprocess
import sys

import datasets
from mock_hub import MockHub

SCRIPT = """
import datasets, hf_d2v
datasets.config.USE_PARQUET_EXPORT = False  # that is another host
print([len(hf_d2v.load_corpus("someone/speech", transcribed=True, split=split)) for split in (None, "test")])
for name, split in [("someone/speech", "dev"), ("someone/absent", None)]:
    try:
        hf_d2v.load_corpus(name, split=split)
    except hf_d2v.UserError as error:
        print(error)
"""


def test_a_hub_dataset_by_name(four_clips, tmp_path):
    cells = [{"bytes": file.read_bytes(), "path": file.name} for file in sorted(four_clips.glob("*.wav"))]
    rows = datasets.Dataset.from_dict({"audio": cells, "sentence": list("abcd")}).cast_column("audio", datasets.Audio())
    with MockHub() as hub:
        for name, part in [("train.parquet", [0, 1, 2]), ("test.parquet", [3])]:
            rows.select(part).to_parquet(tmp_path / name)
            hub.repos.setdefault("someone/speech", {})[name] = (tmp_path / name).read_bytes()
        environment = hub.environment(tmp_path / "home")
        output = subprocess.check_output([sys.executable, "-c", SCRIPT], env=environment, text=True, timeout=120)
    sizes, no_split, no_dataset = output.splitlines()
    assert sizes == "[3, 1]"
    assert "dev" in no_split and "train" in no_split
    assert no_dataset.startswith("someone/absent is not a local path")
