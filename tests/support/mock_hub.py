"""The parts of the Hub's API that a push and a model's download use."""

import base64
import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit


class MockHub(ThreadingHTTPServer):
    """Files land in a folder for each repository."""

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.folder = f"http://127.0.0.1:{self.server_port}", folder
        self.private, self.refuses_commits = {}, False
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def answer(self, path, content):
        if path == "/api/validate-yaml":
            return 200, {}
        if path == "/api/repos/create":
            asked = json.loads(content)
            name = f"{asked['organization']}/{asked['name']}"
            is_private = asked.get("private") or asked.get("visibility") == "private"
            status = 409 if name in self.private else 200
            self.private.setdefault(name, is_private)
            return status, {"url": f"{self.url}/datasets/{name}"}
        org, name, action = [*path.removeprefix("/api/datasets/").split("/"), ""][:3]
        repository, folder = f"{org}/{name}", self.folder / org / name
        if action == "preupload":
            extra = {"uploadMode": "regular", "shouldIgnore": False}
            return 200, {"files": [file | extra for file in json.loads(content)["files"]]}
        if action == "tree":
            files = (str(file.relative_to(folder)) for file in folder.rglob("*") if file.is_file())
            return 200, [{"type": "file", "path": file, "size": 1, "oid": "0"} for file in files]
        if action == "commit":
            return (
                (403, {"error": "read only"})
                if self.refuses_commits
                else self._commit(folder, content)
            )
        return 200, {"id": repository, "private": self.private[repository]}

    def _commit(self, folder, content):
        for line in map(json.loads, content.splitlines()):
            if line["key"] == "file":
                file = folder / line["value"]["path"]
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(base64.b64decode(line["value"]["content"]))
        name = folder.relative_to(self.folder)
        return 200, {"commitUrl": f"{self.url}/datasets/{name}/commit/0", "commitOid": "0"}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, reply = self.server.answer(urlsplit(self.path).path, content)
        body = json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST

    def log_message(self, *_):
        pass


class MockModelHub(ThreadingHTTPServer):
    """One model or dataset, with a folder for each revision.

    `fault` maps a request's path to None, to "drop", or to the status and headers of an error.
    """

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _ModelHandler)
        self.url, self.folder = f"http://127.0.0.1:{self.server_port}", folder
        self.fault = lambda path: None
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def commit_of(self, revision):
        return hashlib.sha1(revision.encode()).hexdigest()


class _ModelHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = re.sub("^(/api)?/(models|datasets)", "", urlsplit(self.path).path)
        if fault := self.server.fault(path):
            return None if fault == "drop" else self._send(fault[0], b"{}", fault[1])
        _, org, name, action, revision, file = [*path.split("/"), "", "", ""][:6]
        commits = {self.server.commit_of(own.name): own for own in self.server.folder.iterdir()}
        commit = revision if revision in commits else self.server.commit_of(revision)
        if commit not in commits:
            return self._send(404, b"{}", {"X-Error-Code": "RevisionNotFound"})
        files = {own.name: own.read_bytes() for own in commits[commit].iterdir()}
        ids = {key: hashlib.sha1(content).hexdigest() for key, content in files.items()}
        if action == "resolve":
            return self._send(200, files[file], {"X-Repo-Commit": commit, "ETag": ids[file]})
        tree = [{"type": "file", "path": f, "size": len(files[f]), "oid": ids[f]} for f in files]
        reply = tree if action == "tree" else {"id": f"{org}/{name}", "sha": commit}
        return self._send(200, json.dumps(reply).encode(), {})

    do_HEAD = do_GET

    def _send(self, status, body, headers):
        self.send_response(status)
        for key, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(key, value)
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    def log_message(self, *_):
        pass
