"""An OpenAI-compatible server that says what a test tells it to. Real ones fail too rarely."""

import json
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def chat(content, finish="stop", **message):
    return {"choices": [{"message": {"content": content} | message, "finish_reason": finish}]}


def completion(text, finish="stop", **more):
    return {"choices": [{"text": text, "finish_reason": finish} | more]}


def events(*chunks):
    """A stream. Nothing marks its end, so that a test can break it off."""
    content = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks)
    return 200, content.encode(), {"Content-Type": "text/event-stream"}


def delta(content=None, finish=None, **more):
    return {"choices": [{"delta": {"content": content} | more, "finish_reason": finish}]}


def serving(project, max_retries):
    """For a fixture: the project runs its generative task on a new server."""
    with MockServer() as server:
        model_args = {
            "model_name": "org/served",
            "base_url": server.url,
            "max_retries": max_retries,
        }
        project.manifest |= {"models": [{"backend": "endpoint", "model_args": model_args}]}
        project.manifest["tasks"] = ["say"]
        yield server


class MockServer(ThreadingHTTPServer):
    """`reply` maps a request's body to a body, or to (status, body, headers).

    `pages` holds the same for each path of a GET, which is not among the `requests`.
    """

    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.reply, self.requests = lambda body: chat("x"), []
        self.pages, self.gets = {}, []
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()  # or its thread spins on the closed socket, and slows every later test
        super().__exit__(*exception)

    @property
    def bodies(self):
        return [request["body"] for request in self.requests]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        headers = self.headers.values()
        self.server.requests.append(
            {"body": body, "path": self.path, "headers": headers, "at": time.time()}
        )
        self._send(self.server.reply(body))

    def do_GET(self):
        self.server.gets.append({"path": self.path, "headers": self.headers.values()})
        self._send(self.server.pages.get(self.path, (404, {}, {})))

    def _send(self, reply):
        status, reply, headers = reply if isinstance(reply, tuple) else (200, reply, {})
        content = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
        self.send_response(status)
        for name, value in ({"Content-Length": len(content)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        with suppress(ConnectionError):  # a client that has given up
            self.wfile.write(content)

    def log_message(self, *_):
        pass
