"""Stands between one command and the real S3 server, and fails as networks and servers do."""

import contextlib
import http.client
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from tests.system.chaos.tripwire import SIGNALS

_ERRORS = {"S3 errors": (503, "SlowDown"), "full disk": (507, "XMinioStorageFull")}
DELAY_SECONDS = 0.25


class Proxy(ThreadingHTTPServer):
    request_queue_size = 64
    daemon_threads = False  # closing waits for the last request of a killed command

    def __init__(self, upstream, tripwire):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream, self.tripwire = urlsplit(upstream).netloc, tripwire
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def handle_error(self, *_):
        """Killed commands leave broken connections."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def _serve(self):
        tripwire, path = self.server.tripwire, unquote(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        kind = tripwire.step(self.command.lower(), path)
        if kind == "S3 errors" or (kind == "full disk" and self.command == "PUT"):
            status, code = _ERRORS[kind]
            error = f"<Error><Code>{code}</Code><Message>{kind}</Message></Error>".encode()
            return self._reply(status, [("Content-Length", len(error))], error)
        if kind == "S3 delays":
            time.sleep(DELAY_SECONDS)
        self.close_connection = kind in ("S3 outage", "S3 lost replies", "SIGKILL")
        if kind == "S3 outage":
            return None
        if kind in SIGNALS:
            tripwire.signal(kind)
        # Half of an upload is all that arrives of a killed command's.
        reply = self._forward(body[: len(body) // 2] if kind == "SIGKILL" else body, len(body))
        if self.command == "PUT":
            tripwire.read_results(path)
        if reply and kind != "S3 lost replies":
            self._reply(*reply)
        return None

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = _serve

    def _forward(self, body, length):
        headers = {name: value for name, value in self.headers.items() if name != "Expect"}
        with contextlib.closing(http.client.HTTPConnection(self.server.upstream)) as server:
            server.request(self.command, self.path, body or None, headers)
            if len(body) < length:
                return None
            reply = server.getresponse()
            content = reply.read()
        headers = [pair for pair in reply.getheaders() if pair[0] != "Transfer-Encoding"]
        if reply.getheader("Content-Length") is None:
            headers.append(("Content-Length", len(content)))
        return reply.status, headers, content

    def _reply(self, status, headers, content):
        self.send_response_only(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else content)

    def log_message(self, *_):
        pass
