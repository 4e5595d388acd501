"""A Hub on loopback that keeps repositories in memory."""

import base64
import hashlib
import json
import os
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlparse


class MockHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.repos, self.private, self.refusals = {}, {}, 0  # files by repository; commits still to be refused
        self.broken = set()  # files that are listed but cannot be fetched
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def environment(self, home):
        """For a process that knows no other Hub and has an empty cache."""
        return os.environ | {
            **{"HF_ENDPOINT": self.url, "HF_HOME": str(home), "HF_TOKEN": "hf_not_a_real_token"},
            **{"HF_HUB_OFFLINE": "0", "HF_UPDATE_DOWNLOAD_COUNTS": "0", "HF_HUB_DISABLE_XET": "1"},
        }


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, unquote(urlparse(self.path).path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.commit = "0" * 40
        if path == "/api/repos/create":
            asked = json.loads(body)
            repo = f"{asked.get('organization') or 'me'}/{asked['name']}"
            hub.repos.setdefault(repo, {})
            hub.private.setdefault(repo, bool(asked.get("private")) or asked.get("visibility") == "private")
            return self.reply({"url": f"{hub.url}/{repo}"})
        if path == "/api/validate-yaml":
            return self.reply({})
        match = re.fullmatch(r"(/api)?(?:/models|/datasets)?/([^/]+/[^/]+)(?:/([^/]+)/[^/]+/?(.*))?", path)
        if not match or match[2] not in hub.repos:
            return self.reply(b"", 404, "RepoNotFound")
        _, repo, action, name = match.groups()
        files = hub.repos[repo]
        self.commit = hashlib.sha1(repr(sorted(files.items())).encode()).hexdigest()
        tree = [
            {"type": "file", "path": n, "size": len(x), "oid": hashlib.sha1(x).hexdigest()} for n, x in files.items()
        ]
        if action == "preupload":
            regular = {"uploadMode": "regular", "shouldIgnore": False}
            return self.reply({"files": [{"path": file["path"], **regular} for file in json.loads(body)["files"]]})
        if action == "commit":
            return self.receive(repo, body)
        if action == "paths-info":
            return self.reply([entry for entry in tree if entry["path"] in parse_qs(body.decode())["paths"]])
        if action == "tree" and not name:
            return self.reply(tree)
        if action in (None, "revision"):
            return self.reply({"id": repo, "sha": self.commit, "siblings": [{"rfilename": name} for name in files]})
        if name in hub.broken:
            return self.reply(b"", 403)
        if name not in files:
            return self.reply(b"", 404, "EntryNotFound")
        first, _, last = self.headers.get("Range", "=0-").partition("=")[2].partition("-")
        self.reply(files[name][int(first) : int(last) + 1 if last else None])

    do_HEAD = do_POST = do_GET

    def receive(self, repo, body):
        if self.server.refusals:
            self.server.refusals -= 1
            return self.reply({"error": "the quota is used up"}, 403)
        for line in map(json.loads, body.splitlines()):
            if line["key"] == "deletedFile":
                del self.server.repos[repo][line["value"]["path"]]
            elif line["key"] == "file":
                self.server.repos[repo][line["value"]["path"]] = base64.b64decode(line["value"]["content"])
        self.reply({"commitUrl": f"{self.server.url}/{repo}/commit/{self.commit}", "commitOid": self.commit})

    def reply(self, body, status=200, error=""):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        headers = {"Content-Length": len(body), "X-Repo-Commit": self.commit, "X-Error-Code": error}
        for key, value in (headers | {"ETag": hashlib.sha256(body).hexdigest()}).items():
            self.send_header(key, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *_):
        pass
