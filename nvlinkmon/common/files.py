"""Reading files of bounded size, and replacing files so that no reader sees half of one."""

import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from nvlinkmon.common.errors import UnavailableError, UsageError


def read_file(path: Path, what: str, limit: int) -> bytes:
    """`what` is the kind of file, such as `config`. Errors call the file that."""
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise UsageError(
            f"cannot read the {what} {str(path)!r}: {error.strerror}. Check the path."
        ) from None
    if len(data) > limit:
        raise UsageError(
            f"{str(path)!r} is larger than the {limit // 1024} KiB that a {what} may be. "
            "Check that it is the right file."
        )
    return data


@contextmanager
def writing(target: Path | str) -> Iterator[None]:
    """Turn an `OSError` in the block into an error that names the file and the fix."""
    try:
        yield
    except OSError as error:
        raise UnavailableError(
            f"cannot write {str(target)!r}: {error.strerror}. Name a file in a writable folder."
        ) from None


def check_replaceable(path: Path) -> None:
    """Fail now if `replace_file` would, so that no long run is wasted."""
    with writing(path):
        if path.is_file() or path.is_dir():
            path.open("ab").close()
        if not is_stream(path):
            with draft_of(path) as (draft, _):
                draft.touch()


def replace_file(path: Path, content: str | bytes | Iterator[bytes]) -> None:
    data = content.encode() if isinstance(content, str) else content
    chunks = [data] if isinstance(data, bytes) else data
    with writing(path):
        if is_stream(path):
            with path.open("ab") as stream:
                stream.writelines(chunks)
            return
        with draft_of(path) as (draft, target):
            with draft.open("xb") as file:
                file.writelines(chunks)
                file.flush()
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)


def write_stdout(text: str) -> None:
    """This bypasses the buffer, so that a closed pipe cannot change the exit status later."""
    with (
        writing("stdout"),
        suppress(BrokenPipeError),
        open(sys.stdout.fileno(), "wb", closefd=False) as stdout,
    ):
        stdout.write(text.encode())


def is_stream(path: Path) -> bool:
    """A stream, such as /dev/null, /dev/stdout or a pipe, is written to and never replaced."""
    return path.exists() and (not path.is_file() or str(path.parent) in ("/dev", "/dev/fd"))


@contextmanager
def draft_of(path: Path) -> Iterator[tuple[Path, Path]]:
    """Follow `path` to its real file. Yield an unused name beside that file, and the file."""
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".nvlinkmon-{os.urandom(8).hex()}.tmp")
    try:
        yield draft, target
    finally:
        draft.unlink(missing_ok=True)
