"""/metrics, /healthz and the runbook, on a server that idle, slow or many clients cannot block."""

import errno
import gzip
import socket
import ssl
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

from prometheus_client import CollectorRegistry, Info, generate_latest
from prometheus_client.exposition import gzip_accepted

from nvlinkmon.common.errors import UnavailableError
from nvlinkmon.config import Address
from nvlinkmon.outputs import runbook
from nvlinkmon.outputs.tls import Certificates

_MAX_CONNECTIONS = 400
_CONNECTION_SECONDS = 20.0
_SWEEP_SECONDS = 5.0
_METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_BIND_ADVICE = {
    errno.EADDRINUSE: "Stop what holds the port (`ss -ltnp`), or choose another.",
    errno.EACCES: "Choose a port above 1023.",
}


class _Response:
    """The metrics. Requests that arrive together share one rendering."""

    def __init__(self, render: Callable[[], bytes]) -> None:
        self._render = render
        self._lock = threading.Lock()
        self._begun_at = 0.0
        self._bodies: dict[bool, bytes] = {}

    def body(self, *, zipped: bool) -> bytes:
        asked_at = time.monotonic()
        with self._lock:
            if self._begun_at <= asked_at:
                self._begun_at, self._bodies = time.monotonic(), {False: self._render()}
            if zipped not in self._bodies:
                self._bodies[zipped] = gzip.compress(self._bodies[False], compresslevel=1)
            return self._bodies[zipped]


def _runbook_offer(scheme: str) -> bytes:
    """The series by which the rules find a monitor to link to."""
    registry = CollectorRegistry()
    meaning = "This address serves the runbook, as /docs/alerts.md."
    Info("nvlinkmon_runbook", meaning, registry=registry).info({"scheme": scheme})
    return generate_latest(registry)


class _Handler(BaseHTTPRequestHandler):
    server: "Server"
    server_version, sys_version = "nvlinkmon", ""

    def do_GET(self) -> None:
        if not self.server.admits(self.connection):
            return
        path = self.path.partition("?")[0]
        if path == "/metrics":
            zipped = gzip_accepted(self.headers.get("Accept-Encoding", ""))
            self._send(HTTPStatus.OK, self.server.page.body(zipped=zipped), _METRICS_TYPE, zipped)
        elif path == "/healthz":
            problem = self.server.problem()
            status = HTTPStatus.SERVICE_UNAVAILABLE if problem else HTTPStatus.OK
            self._send(status, f"{problem or 'ok'}\n".encode())
        elif path in runbook.PAGES:
            self._send(HTTPStatus.OK, runbook.page(path), "text/html; charset=utf-8")
        else:
            status = HTTPStatus.OK if path == "/" else HTTPStatus.NOT_FOUND
            self._send(status, b"nvlinkmon serves /metrics, /healthz and /docs/alerts.md\n")

    do_HEAD = do_GET

    def handle(self) -> None:
        with suppress(OSError):  # the client went away, was evicted, or failed the handshake
            super().handle()

    def log_message(self, *_: Any) -> None:
        pass

    def _send(
        self,
        status: HTTPStatus,
        body: bytes,
        kind: str = "text/plain; charset=utf-8",
        zipped: bool = False,
    ) -> None:
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        if zipped:
            self.send_header("Content-Encoding", "gzip")
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)


class Server(ThreadingTCPServer):
    """Listens from its creation until `close`."""

    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 1024

    def __init__(
        self,
        address: Address,
        render: Callable[[], bytes],
        problem: Callable[[], str | None],
        certificates: Certificates | None = None,
    ) -> None:
        scheme = "https" if certificates else "http"
        # A browser has no client certificate, so alerts must not link to a server that wants one.
        closed = certificates and certificates.context().verify_mode == ssl.CERT_REQUIRED
        offer = b"" if closed else _runbook_offer(scheme)
        self.page = _Response(lambda: render() + offer)
        self.problem = problem
        self._certificates = certificates
        self._connections: dict[socket.socket, float] = {}  # oldest first, with their deadlines
        self._lock = threading.Lock()
        host = address.host or ("::" if socket.has_dualstack_ipv6() else "0.0.0.0")
        try:
            found = socket.getaddrinfo(host, address.port, type=socket.SOCK_STREAM)
            self.address_family, *_, place = min(found)  # IPv4, where a name has both
            super().__init__(place, _Handler)  # type: ignore[arg-type]
        except OSError as error:
            advice = _BIND_ADVICE.get(error.errno or 0, "Name an address of this machine.")
            raise UnavailableError(
                f"cannot listen on {address}: {error.strerror}. {advice}"
            ) from None
        self.url = f"{scheme}://{Address(*self.socket.getsockname()[:2])}/metrics"
        threading.Thread(target=self.serve_forever, args=[_SWEEP_SECONDS], daemon=True).start()

    def close(self) -> None:
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)  # wakes the thread that waits to accept
        self.shutdown()
        self.server_close()

    def admits(self, connection: Any) -> bool:
        return not self._certificates or self._certificates.admits(connection)

    def server_bind(self) -> None:
        if self.address_family == socket.AF_INET6:
            self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        super().server_bind()

    def get_request(self) -> tuple[socket.socket, Any]:
        connection, client = self.socket.accept()
        if self._certificates:
            # The handshake is left to the connection's own thread.
            connection = self._certificates.context().wrap_socket(
                connection, server_side=True, do_handshake_on_connect=False
            )
        with self._lock:
            self._connections[connection] = time.monotonic() + _CONNECTION_SECONDS
        return connection, client

    def service_actions(self) -> None:
        """Evict the oldest connections: a real scrape takes milliseconds."""
        with self._lock:
            for connection, deadline in list(self._connections.items()):
                if len(self._connections) <= _MAX_CONNECTIONS and deadline > time.monotonic():
                    break
                del self._connections[connection]
                with suppress(OSError):
                    # SSLSocket.shutdown would drop the TLS state while a thread still uses it.
                    socket.socket.shutdown(connection, socket.SHUT_RDWR)

    def shutdown_request(self, request: Any) -> None:
        with self._lock:
            self._connections.pop(request, None)
        super().shutdown_request(request)
