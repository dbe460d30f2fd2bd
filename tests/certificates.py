"""Certificates for the tests of TLS."""

import subprocess


def certificate(folder, name):
    """Self-signed, so that it is its own CA."""
    files = (folder / f"{name}.crt", folder / f"{name}.key")
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    subject = ["-subj", f"/CN={name}", "-addext", "subjectAltName=IP:127.0.0.1"]
    command = [*request.split(), *subject, "-out", files[0], "-keyout", files[1]]
    subprocess.run(command, check=True, capture_output=True)
    return files
