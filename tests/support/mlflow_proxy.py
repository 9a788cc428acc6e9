"""A real MLflow server, behind a proxy on 127.0.0.1 that can be told to fail."""

import contextlib
import http.client
import os
import shutil
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from support.servers import free_port, serving, wait_until
from support.services import status_of


@contextlib.contextmanager
def mlflow_server(folder, empty_database=None, port=None):
    """Yields its port. Without an `empty_database`, it serves the one that is in `folder`."""
    port, database = port or free_port(), folder / "mlflow.db"
    if empty_database:
        shutil.copy(empty_database, database)
    command = [sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", port, "--workers", 1]
    command += ["--backend-store-uri", f"sqlite:///{database}", "--artifacts-destination", folder / "artifacts"]
    with serving(command, port, cwd=folder, env=os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}) as url:
        wait_until(lambda: status_of(f"{url}/health") == 200, "MLflow")
        yield port


class Proxy:
    """`switch` to "up", "refusing", "failing" (503) or "hanging": requests are held, and passed on at the next switch.

    A request whose path ends as one in `lose_answer` is carried out, but answered with 503, once.
    One whose method and path contain a key of `answers` gets that status and content, and is not passed on.
    """

    def __init__(self, upstream_port):
        self.upstream_port, self.port, self.lose_answer = upstream_port, free_port(), set()
        self.answers = {}
        self.url, self.mode = f"http://127.0.0.1:{self.port}", None
        self.released, self._server = threading.Event(), None
        self.switch("up")

    def switch(self, mode):
        self.mode = mode
        self.released.clear() if mode == "hanging" else self.released.set()
        if mode == "refusing" and self._server:
            self._server.shutdown()
            self._server.socket.close()
            self._server = None
        elif mode != "refusing" and not self._server:
            self._server = ThreadingHTTPServer(("127.0.0.1", self.port), _Relay)
            self._server.proxy = self
            threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()


class _Relay(BaseHTTPRequestHandler):
    def relay(self):
        proxy, body = self.server.proxy, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, content, kind = 503, b"", "text/plain"
        if given := [answer for part, answer in proxy.answers.items() if part in f"{self.command} {self.path}"]:
            status, content = given[0]
        elif proxy.mode != "failing":
            proxy.released.wait()
            with contextlib.closing(http.client.HTTPConnection("127.0.0.1", proxy.upstream_port)) as upstream:
                upstream.request(self.command, self.path, body, dict(self.headers))
                answer = upstream.getresponse()
                status, content, kind = answer.status, answer.read(), answer.getheader("Content-Type", kind)
        if lost := {ending for ending in proxy.lose_answer if self.command == "POST" and self.path.endswith(ending)}:
            proxy.lose_answer -= lost
            status, content = 503, b""
        with contextlib.suppress(OSError):  # the client may have given up
            self.send_response(status)
            self.send_header("Content-Length", str(len(content)))
            self.send_header("Content-Type", kind)
            self.end_headers()
            self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = relay

    def log_message(self, *_):
        pass
