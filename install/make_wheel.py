"""Packs a checkout as a wheel: python make_wheel.py CHECKOUT FOLDER.

pip would fetch hatchling for this, which a machine with no network cannot do.
"""

import runpy
import sys
from base64 import urlsafe_b64encode
from hashlib import sha256
from pathlib import Path
from typing import Any
from zipfile import ZipFile

if sys.version_info >= (3, 11):
    import tomllib
else:
    from pip._vendor import tomli as tomllib


def metadata(project: dict[str, Any], version: str) -> list[str]:
    lines = ["Metadata-Version: 2.1", f"Name: {project['name']}", f"Version: {version}"]
    lines += [f"Requires-Python: {project['requires-python']}"]
    lines += [f"Requires-Dist: {needed}" for needed in project["dependencies"]]
    for extra, requirements in project["optional-dependencies"].items():
        lines.append(f"Provides-Extra: {extra}")
        for requirement in requirements:
            needed, _, marker = requirement.partition("; ")
            condition = f"({marker}) and " if marker else ""
            lines.append(f"Requires-Dist: {needed}; {condition}extra == '{extra}'")
    return lines


def record(name: str, data: bytes) -> str:
    digest = urlsafe_b64encode(sha256(data).digest()).decode().rstrip("=")
    return f"{name},sha256={digest},{len(data)}\n"


def make_wheel(checkout: Path, folder: Path) -> Path:
    settings = tomllib.loads((checkout / "pyproject.toml").read_text("utf-8"))
    project, hatch = settings["project"], settings["tool"]["hatch"]
    version = runpy.run_path(str(checkout / hatch["version"]["path"]))["__version__"]
    stem = f"{project['name']}-{version}"
    files = {
        str(path.relative_to(checkout)): path.read_bytes()
        for package in hatch["build"]["targets"]["wheel"]["packages"]
        for path in sorted((checkout / package).rglob("*"))
        if path.is_file() and "__pycache__" not in path.parts
    }
    scripts = [f"{name} = {function}" for name, function in project["scripts"].items()]
    for name, lines in {
        "METADATA": metadata(project, version),
        "WHEEL": ["Wheel-Version: 1.0", "Root-Is-Purelib: true", "Tag: py3-none-any"],
        "entry_points.txt": ["[console_scripts]", *scripts],
    }.items():
        files[f"{stem}.dist-info/{name}"] = "".join(f"{line}\n" for line in lines).encode()
    wheel = folder / f"{stem}-py3-none-any.whl"
    with ZipFile(wheel, "w") as archive:
        for name, data in files.items():
            archive.writestr(name, data)
        index = f"{stem}.dist-info/RECORD"
        archive.writestr(index, "".join(record(*file) for file in files.items()) + f"{index},,\n")
    return wheel


if __name__ == "__main__":
    print(make_wheel(*map(Path, sys.argv[1:])))
