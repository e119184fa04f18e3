"""An HTTP proxy on loopback, whose handler can delay or spoil what it passes to an S3 server."""

import contextlib
import http.client
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit


class Proxy(ThreadingHTTPServer):
    """Serves in a thread from the moment it is made. `context` is for the handler's own use."""

    request_queue_size = 64
    daemon_threads = False  # closing waits for the last request of a killed command

    def __init__(self, upstream, handler, context):
        super().__init__(("127.0.0.1", 0), handler)
        self.upstream, self.context = urlsplit(upstream).netloc, context
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def handle_error(self, *_):
        """Ignore the broken connections that killed commands leave."""


class Relay(BaseHTTPRequestHandler):
    """Passes a request on and returns its reply. A subclass overrides `serve`."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def _receive(self):
        self.serve(self.rfile.read(int(self.headers.get("Content-Length", 0))))

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = _receive

    def serve(self, body):
        self.reply(*self.forward(body, len(body)))

    def forward(self, body, length):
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

    def reply(self, status, headers, content):
        self.send_response_only(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else content)

    def log_message(self, *_):
        pass
