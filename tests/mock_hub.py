"""A Hub on loopback that keeps repositories in memory."""

import base64
import hashlib
import io
import json
import multiprocessing
import os
import re
import sys
import threading
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stderr, redirect_stdout
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlparse


class MockHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.reset()
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def reset(self):
        self.repos, self.private, self.refusals = {}, {}, 0  # files by repository; commits still to be refused
        self.broken = set()  # files that are listed but cannot be fetched
        self.gated = set()  # repositories whose files are listed but need their owner's consent
        self.revisions = {}  # files by repository and tag, beside those of `main`
        self.may_write = True  # of the token

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def environment(self, home):
        """For a process that knows no other Hub and has an empty cache."""
        return os.environ | {
            **{"HF_ENDPOINT": self.url, "HF_HOME": str(home), "HF_TOKEN": "hf_not_a_real_token"},
            **{"HF_HUB_OFFLINE": "0", "HF_UPDATE_DOWNLOAD_COUNTS": "0", "HF_HUB_DISABLE_XET": "1"},
        }


def commit_of(files):
    return hashlib.sha1(repr(sorted(files.items())).encode()).hexdigest()


def asks_for_private(request):
    return bool(request.get("private")) or request.get("visibility") == "private"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, unquote(urlparse(self.path).path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.commit = "0" * 40
        if path == "/api/repos/create":
            asked = json.loads(body)
            repo = f"{asked.get('organization') or 'me'}/{asked['name']}"
            if not hub.may_write:
                return self.reply({"error": "You don't have the rights to create a model here"}, 403)
            if repo in hub.repos:
                return self.reply({"url": f"{hub.url}/{repo}", "error": "You already created this model repo"}, 409)
            hub.repos[repo], hub.private[repo] = {}, asks_for_private(asked)
            return self.reply({"url": f"{hub.url}/{repo}"})
        if path == "/api/validate-yaml":
            return self.reply({})
        match = re.fullmatch(r"(/api)?(?:/models|/datasets)?/([^/]+/[^/]+)(?:/([^/]+)(?:/([^/]+)/?(.*))?)?", path)
        if not match or match[2] not in hub.repos:
            return self.reply(b"", 404, "RepoNotFound")
        _, repo, action, revision, name = match.groups()
        if action == "auth-check":
            return self.reply({}, 403 if revision == "write" and not hub.may_write else 200)
        if action == "settings":
            hub.private[repo] = asks_for_private(json.loads(body))
            return self.reply({})
        versions = {"main": hub.repos[repo], **hub.revisions.get(repo, {})}
        versions |= {commit_of(files): files for files in versions.values()}
        if (revision or "main") not in versions:
            return self.reply(b"", 404, "RevisionNotFound")
        files = versions[revision or "main"]
        self.commit = commit_of(files)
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
            info = {"id": repo, "sha": self.commit, "private": hub.private.get(repo, True)}
            return self.reply(info | {"siblings": [{"rfilename": name} for name in files]})
        if repo in hub.gated:
            return self.reply({"error": "Your request to access it is awaiting a review"}, 403, "GatedRepo")
        if name in hub.broken:
            return self.reply(b"", 403)
        if name not in files:
            return self.reply(b"", 404, "EntryNotFound")
        first, _, last = self.headers.get("Range", "=0-").partition("=")[2].partition("-")
        self.reply(files[name][int(first) : int(last) + 1 if last else None])

    do_HEAD = do_POST = do_PUT = do_GET

    def receive(self, repo, body):
        if self.server.refusals:
            self.server.refusals -= 1
            return self.reply({"error": "the quota is used up"}, 403)
        for line in map(json.loads, body.splitlines()):
            if line["key"] == "header" and line["value"].get("parentCommit", self.commit) != self.commit:
                return self.reply({"error": "A commit has happened since"}, 412)
            if line["key"] == "deletedFile":
                del self.server.repos[repo][line["value"]["path"]]
            elif line["key"] == "file":
                self.server.repos[repo][line["value"]["path"]] = base64.b64decode(line["value"]["content"])
        self.reply({"commitUrl": f"{self.server.url}/{repo}/commit/{self.commit}", "commitOid": self.commit})

    def reply(self, body, status=200, error=""):
        self.send_response(status)
        if isinstance(body, dict) and "error" in body:
            self.send_header("X-Error-Message", body["error"])
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        headers = {"Content-Length": len(body), "X-Repo-Commit": self.commit, "X-Error-Code": error}
        for key, value in (headers | {"ETag": hashlib.sha256(body).hexdigest()}).items():
            self.send_header(key, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


class Client(ProcessPoolExecutor):
    """One process that knows only the mock Hub. huggingface_hub reads its address on import, so tests cannot."""

    def __init__(self, hub, home):
        environment = dict(hub.environment(home))
        super().__init__(1, multiprocessing.get_context("spawn"), set_environment, (environment,))

    def __call__(self, *words):
        """Runs an hf-d2v command there, and returns its exit status and stderr."""
        return self.submit(run_command, list(map(str, words))).result(timeout=200)


def set_environment(environment):
    assert "huggingface_hub" not in sys.modules
    os.environ.update(environment)


def run_command(words):
    from hf_d2v_cli.main import main

    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()) as errors:
        try:
            main(words)
        except SystemExit as stop:
            return stop.code, errors.getvalue()
    return 0, errors.getvalue()
