"""Programs that the system tests run on loopback. They are kept in the user's cache folder."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.doubles import wait_until
from tests.e2e.shipped import run

_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "nvlinkmon")


def from_debian(package: str) -> Path:
    """The folder of a package's programs. It is only unpacked, so it starts no service."""
    folder = _CACHE / package
    if not folder.exists():
        _CACHE.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=_CACHE) as scratch:
            run("apt-get", "download", package, cwd=scratch)
            run("dpkg-deb", "--extract", *Path(scratch).glob("*.deb"), f"{scratch}/files")
            Path(scratch, "files").rename(folder)
    return folder / "usr/bin"


def from_conda_forge(name: str, *packages: str) -> Path:
    """The folder of these packages' programs."""
    folder = _CACHE / name
    if not (folder / "complete").exists():
        assert shutil.which("micromamba"), "Install micromamba. See tests/system/README.md."
        _CACHE.mkdir(mode=0o700, parents=True, exist_ok=True)
        channel = ("--override-channels", "--channel", "conda-forge")
        run("micromamba", "create", "--yes", "--quiet", "--prefix", folder, *channel, *packages)
        (folder / "complete").touch()
    return folder / "bin"


@contextmanager
def serving(folder: Path, program: Path, *arguments, ready):
    """Runs a server for as long as the block lasts, with its log in `folder`."""
    log = folder / f"{program.name}.log"
    with (
        log.open("w") as file,
        subprocess.Popen([program, *arguments], stdout=file, stderr=file) as process,
    ):

        def alive_and_ready():
            assert process.poll() is None, log.read_text()[-3000:]
            return ready()

        try:
            wait_until(alive_and_ready, timeout=180)
            yield
        finally:
            process.kill()
