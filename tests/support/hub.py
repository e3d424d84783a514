"""A small Hugging Face hub on this machine, for the real client to talk to."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

NAME = "acme/tiny"
TOKEN = "hf_right"


class MockHub(ThreadingHTTPServer):
    """Serves one model. Like some mirrors, it answers for an absent file with a plain 404."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.commits = {}
        self.main = None
        self.requests = []
        self.is_gated = False
        self.silent_at = None  # a pattern of the requests that it accepts and never answers, such as "GET .*json"
        self.has_kept_silent = threading.Event()
        self.indexed_main = None  # what a mirror whose index is out of step gives as the newest commit

    def push(self, folder):
        """Makes a folder's files the newest commit."""
        self.main = hashlib.sha1(str(len(self.commits)).encode()).hexdigest()
        files = [path for path in folder.rglob("*") if path.is_file()]
        self.commits[self.main] = {str(path.relative_to(folder)): path.read_bytes() for path in files}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, unquote(urlsplit(self.path).path)
        match = re.fullmatch(r"(?:/api/models)?/([^/]+/[^/]+)(?:/(revision|tree|resolve)/([^/]+)/?(.*))?", path)
        if match is None or match[1].startswith("api/"):
            return self.answer(404)
        hub.requests.append(path)
        if hub.silent_at and re.search(hub.silent_at, f"{self.command} {path}"):
            hub.has_kept_silent.set()
            self.rfile.read()  # until the client hangs up
            return None
        name, action, revision, file = match.groups()
        token = self.headers.get("Authorization")
        commit = hub.main if revision in (None, "main") else revision
        if token not in (None, f"Bearer {TOKEN}"):
            return self.answer(401, {"X-Error-Message": "Invalid credentials in Authorization header"})
        if name != NAME:
            return self.answer(401, {"X-Error-Code": "RepoNotFound"})
        if commit not in hub.commits:
            return self.answer(404, {"X-Error-Code": "RevisionNotFound"})
        files = hub.commits[commit]
        hashes = {name: hashlib.sha1(data).hexdigest() for name, data in files.items()}
        if action == "tree":
            tree = [{"type": "file", "path": name, "size": len(files[name]), "oid": hashes[name]} for name in files]
            return self.answer(200, body=json.dumps(tree).encode())
        if action != "resolve":
            info = {"id": NAME, "sha": commit, "siblings": [{"rfilename": name} for name in files]}
            if revision in (None, "main") and hub.indexed_main:
                info["sha"] = hub.indexed_main
            return self.answer(200, body=json.dumps(info).encode())
        if hub.is_gated and token is None:
            return self.answer(401, {"X-Error-Code": "GatedRepo"})
        if file not in files:
            return self.answer(404)
        return self.answer(200, {"X-Repo-Commit": commit, "ETag": f'"{hashes[file]}"'}, files[file])

    do_HEAD = do_GET

    def answer(self, status, headers=None, body=b""):
        self.send_response(status)
        for name, value in ({"Content-Length": str(len(body))} | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass
