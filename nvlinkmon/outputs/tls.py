"""The server's certificate and the clients' CA, read again when they change."""

import os
import ssl
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple
from weakref import WeakSet

from nvlinkmon.common.errors import UsageError
from nvlinkmon.common.log import log


class _Contents(NamedTuple):
    """What the files held. One that cannot be read is empty."""

    certificate: bytes
    key: bytes
    client_ca: bytes


class Certificates:
    """A broken certificate leaves the last good one in use. A broken CA admits nobody."""

    def __init__(
        self,
        certificate: Path,
        key: Path,
        client_ca: Path | None,
        warn: Callable[[str], None] = log,
    ) -> None:
        self._certificate, self._key, self._client_ca = self._files = (certificate, key, client_ca)
        self._warn = warn
        self._lock = threading.Lock()
        self._seen = self._good = self._read()
        try:
            self._context = self._serving(certificate, key)
            if client_ca:
                self._context.load_verify_locations(client_ca)
        except OSError as error:
            names = ", ".join(repr(str(path)) for path in self._files if path)
            raise UsageError(
                f"cannot set up TLS from {names}: {error}. --tls-cert, --tls-key and "
                "--tls-client-ca take PEM files; the key must match and have no passphrase."
            ) from None
        self._with_this_ca = WeakSet([self._context])

    def context(self) -> ssl.SSLContext:
        with self._lock:
            if (contents := self._read()) != self._seen:
                self._reload(contents)
            return self._context

    def admits(self, connection: ssl.SSLSocket) -> bool:
        """Whether the clients' CA is still the one that this connection was opened under."""
        self.context()
        return connection.context in self._with_this_ca

    def _reload(self, contents: _Contents) -> None:
        """Make a new context, which also cannot resume the sessions of an older one."""
        if contents.client_ca != self._seen.client_ca:
            self._with_this_ca = WeakSet()
        self._seen = contents
        try:
            context = self._serving(self._certificate, self._key)
            self._good = contents
        except OSError as error:
            self._warn(
                f"cannot load {self._certificate} with {self._key}: {error}. The last good "
                "certificate still serves. Mend the files; they are read again by themselves."
            )
            context = self._serving_the_last_good()
        if self._client_ca:
            try:
                context.load_verify_locations(self._client_ca)
            except OSError as error:
                self._warn(
                    f"cannot load {self._client_ca}: {error}. No client is admitted until it "
                    "holds a CA's certificate again."
                )
        self._with_this_ca.add(context)
        self._context = context

    def _serving(self, certificate: Path, key: Path) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate, key, password="")  # None would make OpenSSL prompt
        if self._client_ca:
            context.verify_mode = ssl.CERT_REQUIRED
        return context

    def _serving_the_last_good(self) -> ssl.SSLContext:
        with _piped(self._good.certificate) as certificate, _piped(self._good.key) as key:
            return self._serving(certificate, key)

    def _read(self) -> _Contents:
        return _Contents(*map(_contents, self._files))


def _contents(path: Path | None) -> bytes:
    with suppress(OSError):
        return path.read_bytes() if path else b""
    return b""


@contextmanager
def _piped(contents: bytes) -> Iterator[Path]:
    """Give the contents a path. Python loads a key only from one, and it must reach no disk."""
    reading, writing = os.pipe()
    with os.fdopen(reading, "rb"):
        with os.fdopen(writing, "wb", buffering=0) as pipe:
            os.set_blocking(writing, False)
            pipe.write(contents)
        yield Path(f"/proc/self/fd/{reading}")
