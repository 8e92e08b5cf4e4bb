"""A provider of one bundle, on loopback, that can misbehave in ways the real one does not."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from edgefed.local.fleet import wait_until


class MockServer(ThreadingHTTPServer):
    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.address = f"127.0.0.1:{self.server_port}"
        self.bundle = None
        self.model, self.file = "pets", "bundle2"
        self.cut_after_bytes = None
        self.ignores_range = False
        self.range_error_bytes = 0
        self.raw_answer = None
        self.may_send_body = threading.Event()
        self.may_send_body.set()
        self.exchanges = []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.may_send_body.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """A device hangs up on a bundle that it does not want."""

    def wait_for(self, status=None, **headers):
        """The headers of a request that had these, and got this status."""
        wanted = {name.replace("_", "-").lower(): value for name, value in headers.items()}

        def matching():
            for request, answered in list(self.exchanges):
                if wanted.items() <= request.items() and status in (None, answered):
                    return request
            return None

        return wait_until(matching, f"a request with {wanted}", 60)

    def wait_for_polls(self, count):
        goal = len(self.exchanges) + count
        wait_until(lambda: len(self.exchanges) >= goal, "more polls", 60)


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_GET(self):
        server = self.server
        status, headers, body = self.answer(server.bundle)
        request = {name.lower(): value for name, value in self.headers.items()}
        server.exchanges.append((request, status))
        if server.raw_answer is not None:
            self.wfile.write(server.raw_answer)
            return
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        body = body[: server.cut_after_bytes]
        self.wfile.write(body[:6000])
        server.may_send_body.wait()
        self.wfile.write(body[6000:])

    def answer(self, bundle):
        path = f"/v1/models/{self.server.model}/latest/{self.server.file}"
        if bundle is None or self.path != path:
            return 404, {}, b""
        headers = {"etag": f'"{hashlib.sha256(bundle).hexdigest()[:32]}"'}
        if self.headers["If-None-Match"] == headers["etag"]:
            return 304, headers, b""
        if self.headers["If-Range"] != headers["etag"] or self.server.ignores_range:
            return 200, headers, bundle
        start = int(self.headers["Range"][len("bytes=") : -1]) + self.server.range_error_bytes
        headers["Content-Range"] = f"bytes {start}-{len(bundle) - 1}/{len(bundle)}"
        return 206, headers, bundle[start:]
