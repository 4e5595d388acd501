"""Data named as a Hub dataset, served by a mock Hub on loopback."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlparse

import datasets
import pytest

COMMIT = "a" * 40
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


@pytest.fixture
def hub(four_clips, tmp_path):
    cells = [{"bytes": file.read_bytes(), "path": file.name} for file in sorted(four_clips.glob("*.wav"))]
    rows = datasets.Dataset.from_dict({"audio": cells, "sentence": list("abcd")}).cast_column("audio", datasets.Audio())
    files = {}
    for name, part in [("train.parquet", [0, 1, 2]), ("test.parquet", [3])]:
        rows.select(part).to_parquet(tmp_path / name)
        files[name] = (tmp_path / name).read_bytes()
    tree = [{"type": "file", "path": name, "size": len(data), "oid": COMMIT} for name, data in files.items()]

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            path = unquote(urlparse(self.path).path)
            name = path.rpartition("/")[2]
            if "someone/speech" not in path:
                return self.reply(b"", 404, "RepoNotFound")
            if "/paths-info/" in path:
                asked = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())["paths"]
                return self.reply(json.dumps([entry for entry in tree if entry["path"] in asked]).encode())
            if path.endswith(f"/tree/{COMMIT}"):
                return self.reply(json.dumps(tree).encode())
            if path.startswith("/api/") and "/tree/" not in path:
                siblings = [{"rfilename": name} for name in files]
                return self.reply(json.dumps({"id": "someone/speech", "sha": COMMIT, "siblings": siblings}).encode())
            if name not in files:
                return self.reply(b"", 404, "EntryNotFound")
            first, _, last = self.headers.get("Range", "=0-").partition("=")[2].partition("-")
            self.reply(files[name][int(first) : int(last) + 1 if last else None])

        do_HEAD = do_POST = do_GET

        def reply(self, body, status=200, error=""):
            self.send_response(status)
            headers = {"Content-Length": len(body), "X-Repo-Commit": COMMIT, "X-Error-Code": error}
            for key, value in (headers | {"ETag": hashlib.sha256(body).hexdigest()}).items():
                self.send_header(key, str(value))
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_hub_dataset_by_name(hub, tmp_path):
    online = {"HF_ENDPOINT": hub, "HF_HUB_OFFLINE": "0", "HF_UPDATE_DOWNLOAD_COUNTS": "0", "HF_HUB_DISABLE_XET": "1"}
    environment = os.environ | online | {"HF_HOME": str(tmp_path / "home")}
    output = subprocess.check_output([sys.executable, "-c", SCRIPT], env=environment, text=True, timeout=120)
    sizes, no_split, no_dataset = output.splitlines()
    assert sizes == "[3, 1]"
    assert "dev" in no_split and "train" in no_split
    assert no_dataset.startswith("someone/absent is not a local path")
