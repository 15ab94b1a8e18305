"""A web server on this machine, for the tests of downloads."""

import http.server
import threading

import pytest


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        body = self.server.files.get(self.path.partition("?")[0][1:])
        if body is None:
            return self.send_error(404)
        self.send_response(200)
        self.send_header("Content-Length", len(body) + self.server.withheld)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


@pytest.fixture
def server(monkeypatch, tmp_path):
    """Serves its dict `files` under `url`. The cache is the empty folder `cache`."""
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.requests, server.withheld = {}, [], 0
        server.url, server.cache = f"http://127.0.0.1:{server.server_port}/", tmp_path / "cache"
        monkeypatch.setenv("DEZERO_HOME", str(server.cache))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        yield server
        server.shutdown()
