"""A wheel, a git URL and the image's files each install and work, away from the checkout."""

import re
import shutil
import sys
import sysconfig
import venv
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from nvlinkmon import __version__
from tests.e2e.shipped import ROOT, run


def wheel(folder):
    # The wheel is built from the source archive, so that archive is tested too.
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, ROOT)
    (path,) = folder.glob("*.whl")
    return path


def service_wheel(folder):
    # This Python has no site-packages, so hatchling is out of reach. 3.10 needs pip's tomli.
    bare = ["-S"] if sys.version_info >= (3, 11) else []
    return Path(run(sys.executable, *bare, ROOT / "install/make_wheel.py", ROOT, folder).strip())


def git_url(folder):
    # A repository of its own holds the files as they are now, committed or not.
    repository = folder / "nvlinkmon.git"
    run("git", "init", "--bare", repository)
    git = ["git", f"--git-dir={repository}", f"--work-tree={ROOT}"]
    git += ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    run(*git, "add", "--all", cwd=ROOT)
    run(*git, "commit", "--no-gpg-sign", "--no-verify", "--message=Snapshot", cwd=ROOT)
    return f"git+{repository.as_uri()}"


def container_context(folder):
    # The Containerfile's `pip install` sees only what .dockerignore lets through.
    context = folder / "context"
    context.mkdir()
    for name in re.findall(r"(?m)^!(.*)", (ROOT / ".dockerignore").read_text()):
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, context / name)
    return context


def files(package):
    paths = (path for path in package.rglob("*") if "__pycache__" not in path.parts)
    return {path.relative_to(package) for path in paths if path.is_file()}


@pytest.mark.parametrize("source", [wheel, service_wheel, git_url, container_context])
def test_an_installation_is_whole_and_runs(source, machine, tmp_path):
    home = tmp_path / "venv"
    venv.create(home, symlinks=True)
    python = home / "bin/python"
    (packages,) = home.glob("lib/*/site-packages")
    # This lends pip and the dependencies, so no network is needed. The .pth files in those
    # folders are not read, so the checkout stays out of reach.
    lent = {sysconfig.get_path("purelib"), sysconfig.get_path("platlib")}
    (packages / "lent.pth").write_text("\n".join(lent))
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--ignore-installed"]
    run(python, "-m", "pip", "install", *offline, source(tmp_path), cwd=tmp_path)

    for package in ("nvlinkmon", "bwtest"):
        assert files(packages / package) == files(ROOT / package)

    outside = {"cwd": tmp_path, "env": machine("h100_switch").env | {"PYTHONPATH": ""}}
    assert "H100" in run(home / "bin/nvlinkmon", "--once", "-i", "0.2", "-f", "json", **outside)
    # Verifying a copy loads the shipped PTX.
    copy = ["-s", "0", "-d", "1", "-b", "1", "-i", "3", "-f", "json"]
    result = run(home / "bin/nvlink-bw", *copy, **outside)
    assert '"verified": true' in result
    (tmp_path / "result.json").write_text(result)
    assert "<html" in run(home / "bin/nvlink-bw", "report", "result.json", **outside)
    # That report used a lent Jinja2, which a plain installation must bring with it.
    (installed,) = metadata.distributions(name="nvlinkmon", path=[str(packages)])
    assert "jinja2>=3" in installed.requires
    for package in ("nvlinkmon", "bwtest"):
        assert __version__ in run(python, "-m", package, "--version", **outside)


def test_the_services_wheel_asks_for_what_hatchlings_does(tmp_path):
    def declared(build):
        (folder := tmp_path / build.__name__).mkdir()
        (made,) = metadata.distributions(path=[str(build(folder))])
        needs = {Requirement(line) for line in made.requires}
        return made.version, made.metadata["Requires-Python"], set(made.entry_points), needs

    assert declared(service_wheel) == declared(wheel)
