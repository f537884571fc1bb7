"""Writing files whole or not at all, and short messages for a full disk or a read-only folder."""

import errno
import os
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .errors import InputError

_NEEDS_SPACE = "Free some space, or choose another folder."
_NEEDS_ACCESS = "Change its permissions, or choose another folder."
_ADVICE: dict[int | None, str] = {
    errno.ENOSPC: _NEEDS_SPACE,
    errno.EDQUOT: _NEEDS_SPACE,
    errno.EFBIG: _NEEDS_SPACE,
    errno.EACCES: _NEEDS_ACCESS,
    errno.EPERM: _NEEDS_ACCESS,
    errno.EROFS: _NEEDS_ACCESS,
}


def make_folder(folder: Path) -> None:
    """Create `folder` and its parents, unless they exist."""
    with _writing(folder):
        folder.mkdir(parents=True, exist_ok=True)


def write_whole(path: Path, content: bytes, *, replace: bool = True) -> None:
    """Put `content` at `path` in one step. After a failure, `path` is as it was."""
    partial = path.parent / f".{uuid.uuid4().hex}.partial"
    with _writing(path):
        try:
            with partial.open("xb") as stream:
                stream.write(content)
                stream.flush()
                # Some file systems report a full disk no earlier than this.
                os.fsync(stream.fileno())
            if not replace:
                path.touch(exist_ok=False)
            os.replace(partial, path)
        except BaseException:
            with suppress(OSError):
                partial.unlink()
            raise


def append_whole(path: Path, content: bytes) -> None:
    """Add `content` to the end of a file. After a failure, the file is as it was."""
    with _writing(path):
        size = path.stat().st_size
        try:
            with path.open("ab") as stream:
                stream.write(content)
        except OSError:
            os.truncate(path, size)
            raise


def print_text(text: str) -> None:
    """Print `text` now, or fail: standard output may be a file on a full disk."""
    with _printing():
        print(text, flush=True)


def print_bytes(content: bytes) -> None:
    """The same for content whose encoding and line ends must stay as they are."""
    with _printing():
        remaining = memoryview(content)
        # An unbuffered stream may take only a part.
        while remaining:
            written = sys.stdout.buffer.write(remaining)
            remaining = remaining[written:]
        sys.stdout.buffer.flush()


@contextmanager
def reporting_disk_errors(folder: Path) -> Iterator[None]:
    """Give a short message also where a lock, a logger or a user's code meets a full or closed `folder`."""
    try:
        yield
    except OSError as error:
        if error.errno not in _ADVICE:
            raise
        raise InputError(f"Cannot use {error.filename or folder}: {error.strerror}. {_ADVICE[error.errno]}") from error


@contextmanager
def _printing() -> Iterator[None]:
    with _writing("the standard output"):
        try:
            yield
        except OSError:
            # Python would try the rest again on exit, and report that failure too.
            with suppress(OSError):
                sys.stdout.close()
            raise


@contextmanager
def _writing(destination: Path | str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        advice = _ADVICE.get(error.errno, "Choose another path.")
        raise InputError(f"Cannot write {destination}: {error.strerror}. {advice}") from error
