"""Stands between one command and the real S3 server, and fails as networks and servers do."""

import time
from urllib.parse import unquote

from benchmarks.proxy import Relay
from tests.system.chaos.tripwire import SIGNALS

_ERRORS = {"S3 errors": (503, "SlowDown"), "full disk": (507, "XMinioStorageFull")}
DELAY_SECONDS = 0.25


class FaultyRelay(Relay):
    """Asks the proxy's context, a tripwire, which fault each request meets."""

    def serve(self, body):
        tripwire, path = self.server.context, unquote(self.path)
        kind = tripwire.step(self.command.lower(), path)
        if kind == "S3 errors" or (kind == "full disk" and self.command == "PUT"):
            status, code = _ERRORS[kind]
            error = f"<Error><Code>{code}</Code><Message>{kind}</Message></Error>".encode()
            return self.reply(status, [("Content-Length", len(error))], error)
        if kind == "S3 delays":
            time.sleep(DELAY_SECONDS)
        self.close_connection = kind in ("S3 outage", "S3 lost replies", "SIGKILL")
        if kind == "S3 outage":
            return None
        if kind in SIGNALS:
            tripwire.signal(kind)
        # Half of an upload is all that arrives of a killed command's.
        reply = self.forward(body[: len(body) // 2] if kind == "SIGKILL" else body, len(body))
        if self.command == "PUT":
            tripwire.read_results(path)
        if reply and kind != "S3 lost replies":
            self.reply(*reply)
        return None
