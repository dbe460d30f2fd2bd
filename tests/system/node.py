"""A Debian machine with real systemd and the doubles for a driver, in namespaces of its own."""

import os
import shutil
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

from tests.doubles import wait_until
from tests.doubles.build import LIBRARIES, ROOT

_BOOT = Path(__file__).with_name("boot.sh")
_NAMESPACES = ["--pid", "--mount", "--uts", "--ipc", "--cgroup", "--time"]
_DROPPED = "-sys_module,-sys_time,-sys_rawio"
_ENV = {
    "PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
    "HOME": "/root",
    "LANG": "C.UTF-8",
    "DEBIAN_FRONTEND": "noninteractive",
}
_NETWORK_FILES = ("/etc/resolv.conf", "/etc/pip.conf", "/etc/ssl/certs/ca-certificates.crt")
_NETWORK_VARIABLES = ("PIP_INDEX_URL", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")


class Node:
    """Its GPUs are those of `machine`, which a test may change at any time."""

    def __init__(self, debian, machine):
        self.machine = machine
        self._debian = debian
        self._scratch = Path(tempfile.mkdtemp(prefix="node-"))
        self._cgroup = own_cgroup() / f"nvlinkmon-{self._scratch.name}"
        self._unshare = self._systemd = None

    def __enter__(self):
        try:
            self._cgroup.mkdir()
            self._boot()
            self._install_driver()
            for file in filter(Path.exists, map(Path, _NETWORK_FILES)):
                self.write(file, file.read_text())
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._cut_power()
        if self._cgroup.exists():
            self._cgroup.rmdir()
        shutil.rmtree(self._scratch)

    def run(self, *args, user="root", network=False, env=None, timeout=300, **options):
        """Run a command inside. With `network`, it has this computer's, as apt and pip need."""
        enter = ["nsenter", f"--target={self._systemd}", *_NAMESPACES]
        env = _ENV | (env or {})
        if network:
            env |= {k: v for k, v in os.environ.items() if k.upper() in _NETWORK_VARIABLES}
        else:
            enter.append("--net")
        become = ["setpriv", f"--bounding-set={_DROPPED}"]
        if user != "root":
            become += ["runuser", f"--user={user}", "--"]
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        options = {"capture_output": True, "text": True, **options}
        command = [*enter, *become, *map(str, args)]
        return subprocess.run(command, env=env, timeout=timeout, **options)

    def sh(self, script, **options):
        """Run a shell script that must succeed, and return what it prints, stripped."""
        done = self.run("bash", "-eu", "-o", "pipefail", "-c", script, **options)
        assert done.returncode == 0, f"exit {done.returncode}: {script}\n{done.stdout}{done.stderr}"
        return done.stdout.strip()

    def write(self, path, content, mode="644"):
        content = content if isinstance(content, bytes) else content.encode()
        install = ["install", "-D", f"--mode={mode}", "/dev/stdin", path]
        self.run(*install, input=content, text=False, check=True)

    def copy_checkout(self, folder="/root/nvlinkmon", commit=None):
        """Replace `folder` with the working tree, or else with a commit."""
        pack = ["git", "archive", commit]
        if not commit:
            files = "git ls-files -z --cached --others --exclude-standard"
            pack = ["sh", "-c", f"{files} | tar --create --null --ignore-failed-read -T -"]
        archive = subprocess.run(pack, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout
        self.run("rm", "-rf", folder, check=True)
        self.run("mkdir", "-p", folder, check=True)
        unpack = ["tar", "--extract", "--no-same-owner", "--directory", folder]
        self.run(*unpack, input=archive, text=False, check=True)

    def install_service(self, commit=None):
        """Install as a user does from a checkout, which stays in /root/nvlinkmon."""
        self.copy_checkout(commit=commit)
        done = self.run("/root/nvlinkmon/install-deps.sh", "--service", network=True, timeout=800)
        assert done.returncode == 0, done.stderr + self.journal("-u", "nvlinkmon")

    def journal(self, *matches):
        return self.run("journalctl", "--output=cat", "--quiet", *matches).stdout

    def reboot(self):
        """Cut the power, and boot with the same disk and a new boot id."""
        self._cut_power()
        self._boot()

    def _boot(self):
        state = Path(self.machine.env["DOUBLES_STATE"])
        state.chmod(0o666)  # Its folder keeps this computer's other users out.
        join = ["sh", "-c", 'echo $$ >"$0/cgroup.procs" && exec "$@"', self._cgroup]
        die_with_pytest = ["setpriv", "--pdeathsig=KILL"]
        # A day more on the clock, because links may still be training just after a boot.
        unshare = ["unshare", *_NAMESPACES, "--net", "--boottime=86400", "--kill-child"]
        boot = ["bash", _BOOT, self._debian, self._scratch, state, _DROPPED]
        self._unshare = subprocess.Popen(
            [*join, *die_with_pytest, *unshare, *boot], stdin=subprocess.DEVNULL
        )
        self._systemd = wait_until(self._find_systemd)
        status = ["systemctl", "is-system-running"]
        wait_until(lambda: self.run(*status).stdout.strip() in ("running", "degraded"), 120)
        self.write("/dev/kmsg", "")

    def _find_systemd(self):
        """Only once the script has become systemd is it safe to enter: its root is the node's."""
        assert self._unshare.poll() is None, "The node did not boot. The cause is on stderr."
        pid = self._unshare.pid
        with suppress(OSError):
            for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
                if Path(f"/proc/{child}/comm").read_text() == "systemd\n":
                    return int(child)
        return None

    def _install_driver(self):
        for name in LIBRARIES:
            library = shutil.which(name, os.R_OK, self.machine.env["LD_LIBRARY_PATH"])
            self.write(f"/usr/local/lib/{name}", Path(library).read_bytes())
        self.sh("ldconfig")

    def _cut_power(self):
        if self._unshare:
            self._unshare.kill()  # systemd dies with it, and all the others with systemd.
            self._unshare.wait()
            wait_until(lambda: "populated 0" in (self._cgroup / "cgroup.events").read_text())
        self._unshare = self._systemd = None
        for folder, children, _ in os.walk(self._cgroup, topdown=False):
            for child in children:
                Path(folder, child).rmdir()


def own_cgroup():
    """The folder of this process in the cgroup2 tree, or None without such a tree."""
    find = ["findmnt", "--types=cgroup2", "--first-only", "--noheadings", "--output=TARGET"]
    tree = subprocess.run(find, capture_output=True, text=True).stdout.strip()
    own = Path("/proc/self/cgroup").read_text().rpartition("0::/")[2].strip()
    return Path(tree, own) if tree else None
