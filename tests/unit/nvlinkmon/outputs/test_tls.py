"""A server on loopback whose certificate and client CA change while it runs."""

import os
import socket
import ssl
from contextlib import closing, suppress

import pytest

from nvlinkmon.config import Address
from nvlinkmon.outputs.server import Server
from nvlinkmon.outputs.tls import Certificates
from tests.certificates import certificate


class Site:
    """Its CA starts as that of the client `old`."""

    def __init__(self, folder):
        self.certificate, self.key = certificate(folder, "server")
        self.folder, self.ca, self.warnings = folder, folder / "ca.crt", []
        self.clients = {}
        for name in ("old", "new"):
            self.clients[name] = ssl.create_default_context(cafile=self.certificate)
            self.clients[name].load_cert_chain(*certificate(folder, name))
        self.trust("old")
        certificates = Certificates(self.certificate, self.key, self.ca, self.warnings.append)
        self.server = Server(Address("127.0.0.1", 0), lambda: b"up 1", lambda: None, certificates)

    def trust(self, name):
        self.ca.write_bytes((self.folder / f"{name}.crt").read_bytes())

    def connect(self, name, session=None):
        plain = socket.create_connection(self.server.socket.getsockname(), timeout=30)
        return self.clients[name].wrap_socket(plain, server_hostname="127.0.0.1", session=session)

    def admitted(self):
        names = []
        for name in self.clients:
            with self.connect(name) as connection:
                names += [name] * is_served(connection)
        return names


def is_served(connection):
    with suppress(ssl.SSLError, ConnectionError):
        connection.sendall(b"GET /metrics HTTP/1.1\r\n\r\n")
        return b" 200 " in connection.recv(100)
    return False


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path)
    with closing(site.server):
        assert site.admitted() == ["old"]
        yield site


BREAKAGES = [lambda path: path.write_text("junk"), lambda path: path.write_text(""), os.unlink]


@pytest.mark.parametrize("part", ["certificate", "key"])
@pytest.mark.parametrize("spoil", BREAKAGES)
def test_a_broken_certificate_warns_once_and_does_not_hold_back_a_new_ca(site, part, spoil):
    spoil(getattr(site, part))
    site.trust("new")
    assert site.admitted() == site.admitted() == ["new"]
    (warning,) = site.warnings
    assert str(getattr(site, part)) in warning


@pytest.mark.parametrize("spoil", BREAKAGES)
def test_a_broken_ca_admits_nobody_until_it_is_mended(site, spoil):
    for count in (1, 2):
        spoil(site.ca)
        assert site.admitted() == []
        site.trust("old")
        assert site.admitted() == ["old"]
        assert [str(site.ca) in warning for warning in site.warnings] == [True] * count


def test_a_new_ca_is_seen_although_its_file_keeps_its_time(site):
    before = site.ca.stat()
    site.trust("new")
    os.utime(site.ca, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (site.admitted(), site.warnings) == (["new"], [])


def test_an_open_connection_outlives_a_renewal_but_not_its_ca(site):
    with site.connect("old") as first, site.connect("old") as second:
        certificate(site.folder, "server")
        assert is_served(first)
        site.trust("new")
        assert not is_served(second)


def test_a_session_cannot_be_resumed_once_its_ca_is_withdrawn(site):
    with site.connect("old") as connection:
        assert is_served(connection)
        session = connection.session
    with site.connect("old", session) as connection:
        assert (is_served(connection), connection.session_reused) == (True, True)
    site.trust("new")
    with site.connect("old", session) as connection:
        assert not is_served(connection)
