"""A webhook on 127.0.0.1 that keeps what it is sent."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Receiver:
    def __init__(self):
        self.url = None
        self.requests = []
        """The headers and the body of every request, taken or not."""
        self.events = []
        """Those that it has taken."""
        self.status_for = lambda event: 204

    @property
    def moves(self):
        return [(event["event"], event["old_version"], event["new_version"]) for event in self.events]


@contextlib.contextmanager
def receiving():
    receiver = Receiver()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            receiver.requests.append((dict(self.headers), body))
            status = receiver.status_for(json.loads(body))
            if status < 300:
                receiver.events.append(json.loads(body))
            self.send_response(status)
            self.send_header("Location", receiver.url)
            self.end_headers()

        def do_GET(self):
            self.send_response(200)
            self.end_headers()

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        receiver.url = f"http://127.0.0.1:{server.server_port}/secret-path"
        try:
            yield receiver
        finally:
            server.shutdown()
