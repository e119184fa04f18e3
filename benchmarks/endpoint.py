"""Requests a second of the endpoint backend, against a server on loopback that answers at once."""

import argparse
import json
import multiprocessing
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from aiohttp import web

REPLY = json.dumps({"choices": [{"message": {"content": "4"}, "finish_reason": "stop"}]})


def serve(listener: socket.socket) -> None:
    async def reply(request: web.Request) -> web.Response:
        await request.read()
        return web.json_response(text=REPLY)

    application = web.Application()
    application.router.add_post("/v1/chat/completions", reply)
    web.run_app(application, sock=listener, print=None, access_log=None)


def write_manifest(folder: Path, port: int, rows: int) -> Path:
    lines = (json.dumps({"question": f"What is {n} plus {n}?", "answer": "4"}) for n in range(rows))
    (folder / "rows.jsonl").write_text("\n".join(lines))
    task = {
        "name": "add",
        "dataset": "rows.jsonl",
        "prompt": "{{ question }}",
        "gold": "{{ answer }}",
    }
    (folder / "add.yaml").write_text(json.dumps(task))
    model = {"model_name": "mock", "base_url": f"http://127.0.0.1:{port}/v1"}
    manifest = {"models": [{"backend": "endpoint", "model_args": model}], "tasks": ["add"]}
    path = folder / "eval.yaml"
    path.write_text(json.dumps(manifest | {"custom_tasks": "add.yaml", "cache_dir": "cache"}))
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=20_000)
    requests = parser.parse_args().requests
    listener = socket.create_server(("127.0.0.1", 0))
    multiprocessing.Process(target=serve, args=(listener,), daemon=True).start()
    with tempfile.TemporaryDirectory() as scratch:
        manifest = write_manifest(Path(scratch), listener.getsockname()[1], requests)
        for stage in "plan", "work", "merge":
            start = time.perf_counter()
            command = [sys.executable, "-m", "lighteval_batch", stage, str(manifest)]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            seconds = time.perf_counter() - start
            print(f"{stage}: {seconds:.1f} s, {requests / seconds:,.0f} requests a second")


if __name__ == "__main__":
    main()
