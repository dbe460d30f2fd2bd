"""Makes the Debian root that the system tests boot, and keeps it in the user's cache folder."""

import fcntl
import hashlib
import os
import platform
import shutil
import subprocess
from pathlib import Path

_FILL = Path(__file__).with_name("fill.sh")


def debian_root() -> Path:
    """The root, which nothing may change. It has this computer's release, to suit the doubles."""
    release = platform.freedesktop_os_release().get("VERSION_CODENAME", "")
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "nvlinkmon")
    root = cache / f"{release}-{hashlib.sha256(_FILL.read_bytes()).hexdigest()[:12]}"
    cache.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (cache / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Another test run may be making it.
        if not root.exists():
            unfinished = cache / "unfinished"
            shutil.rmtree(unfinished, ignore_errors=True)
            # In these namespaces, no mount and no process outlives the script.
            alone = ["unshare", "--mount", "--pid", "--fork", "--kill-child"]
            command = [*alone, "bash", _FILL, unfinished, release, _mirror(release)]
            subprocess.run(command, check=True, timeout=3600, pass_fds=[lock.fileno()])
            unfinished.rename(root)
    return root


def _mirror(release: str) -> str:
    query = ["apt-get", "indextargets", "--format", "$(REPO_URI)"]
    query += ["Label: Debian", f"Codename: {release}"]
    mirrors = subprocess.run(query, capture_output=True, text=True, check=True).stdout.split()
    if not mirrors:
        raise RuntimeError(
            f"apt knows no mirror of Debian {release}. On Debian, run `apt-get update` first."
        )
    return mirrors[0]
