"""A proxy on 127.0.0.1 that fails a share of the requests to an S3 server, in each way that a network can."""

import collections
import contextlib
import http.client
import random
import socket
import struct
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

# The server never sees the request.
REFUSALS = {"throttled": (503, "SlowDown"), "too many": (429, None), "internal": (500, "InternalError")}
BEFORE = (*REFUSALS, "cut", "cut in the request", "conflict")
# The server has done what was asked, and the client doesn't learn it.
AFTER = ("answer lost", "bad gateway", "cut in the answer")
FAULTS = (*BEFORE, *AFTER)


class FlakyProxy(ThreadingHTTPServer):
    """Signatures stay valid, since the Host header is passed on as it came."""

    request_queue_size = 128

    def __init__(self, upstream, share, seed):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream, self.share, self.seed = urlsplit(upstream), share, seed
        assert self.upstream.hostname == "127.0.0.1"
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.outcomes = collections.Counter()
        """How often each fault was dealt, and under None how often a request passed."""
        self.script = None
        """If set, `script(method, path)` names the fault of each request, or None, in place of chance."""
        self._random, self._lock = random.Random(seed), threading.Lock()

    def deal(self, method, path):
        with self._lock:
            if self.script:
                fault = self.script(method, path)
            else:
                fault = self._random.choice(FAULTS) if self._random.random() < self.share else None
            self.outcomes[fault] += 1
        return fault

    def handle_error(self, request, client_address):
        """A client that is killed hangs up."""


@contextlib.contextmanager
def flaky_proxy(upstream, share=0.2, seed=0):
    """The seed fixes the sequence of faults. Which request meets which also depends on the order of arrival."""
    with FlakyProxy(upstream, share, seed) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def relay(self):
        fault, length = self.server.deal(self.command, self.path), int(self.headers.get("Content-Length", 0))
        if fault in ("cut", "cut in the request"):
            self.rfile.read(0 if fault == "cut" else length // 2)
            return self._cut()
        body = self.rfile.read(length)
        if len(body) < length:
            return self._cut()
        if fault == "conflict" and "If-None-Match" in self.headers:
            return self._refuse(409, "ConditionalRequestConflict")
        if fault in BEFORE:
            return self._refuse(*REFUSALS.get(fault, (400, "RequestTimeout") if body else (504, None)))

        status, headers, content = self._forward(body)
        if fault == "bad gateway":
            return self._refuse(502, None)
        if fault == "answer lost" or (fault and not content):
            return self._cut()
        self._answer(status, headers, content[: len(content) // 2] if fault else content)
        self.close_connection |= bool(fault)
        return None

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def _forward(self, body):
        upstream = self.server.upstream
        with contextlib.closing(http.client.HTTPConnection(upstream.hostname, upstream.port, timeout=60)) as connection:
            sent = {name: value for name, value in self.headers.items() if name.lower() != "expect"}
            connection.request(self.command, self.path, body, sent)
            answer = connection.getresponse()
            content = answer.read()
        headers = {name.title(): value for name, value in answer.getheaders()}
        headers = {name: value for name, value in headers.items() if name not in ("Connection", "Transfer-Encoding")}
        return answer.status, {"Content-Length": len(content)} | headers, content

    def _refuse(self, status, code):
        content = f"<Error><Code>{code}</Code><Message>Try again.</Message></Error>".encode() if code else b""
        self._answer(status, {"Content-Length": len(content)}, b"" if self.command == "HEAD" else content)

    def _answer(self, status, headers, content):
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def _cut(self):
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.close_connection = True
