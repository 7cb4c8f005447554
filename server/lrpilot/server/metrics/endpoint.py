"""The HTTP endpoint that Prometheus scrapes."""

import contextlib
import socket
import socketserver
import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
IDLE_SECONDS = 30


def serve_page(host: str, port: int, page: Callable[[], list[bytes]]) -> int:
    """Answer every GET with `page()`, from background threads; return the port as bound."""
    one_at_a_time = threading.Lock()  # Or a decision would queue behind each of many scrapes.

    class Handler(BaseHTTPRequestHandler):
        timeout = IDLE_SECONDS

        def handle(self) -> None:
            with contextlib.suppress(ConnectionError):  # The scraper gave up.
                super().handle()

        def do_GET(self) -> None:
            with one_at_a_time:
                parts = page()
            self.send_response(200)
            self.send_header("Content-Type", CONTENT_TYPE)
            self.send_header("X-Content-Type-Options", "nosniff")  # Run names may look like HTML.
            self.send_header("Content-Length", str(sum(map(len, parts))))
            self.end_headers()
            self.wfile.writelines(parts)

        def log_message(self, format: str, *args: object) -> None:
            """Scrapes are not news."""

    class Server(socketserver.ThreadingTCPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        allow_reuse_address = daemon_threads = True

    server = Server((host, port), Handler)
    threading.Thread(target=server.serve_forever, args=(None,), daemon=True).start()
    return int(server.server_address[1])
