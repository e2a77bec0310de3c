"""Checks paths, and writes files so that a failure leaves what was there."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from partita.errors import InputError


def check_output(path: Path, inputs: Iterable[Path] = ()) -> None:
    if not path.parent.is_dir():
        raise InputError(f"{path}: the folder {path.parent} does not exist")
    if path.is_dir():
        raise InputError(f"{path} is a folder, and this output is a file")
    if path.exists() and any(source.exists() and path.samefile(source) for source in inputs):
        raise InputError(f"{path} is an input, and would be overwritten", "choose another name")


def check_is_not_a_missing_path(name: str) -> None:
    """For what may be a folder or a name on the hub, which has at most one slash."""
    if not Path(name).exists() and (name.startswith((".", "/", "~")) or name.count("/") > 1):
        raise InputError(f"{name} is not there")


@contextmanager
def staging(folder: Path) -> Iterator[Path]:
    """Gives a scratch folder, whose files move into `folder` once the block has succeeded."""
    with tempfile.TemporaryDirectory(prefix=".partita-", suffix=".partial", dir=folder) as name:
        yield Path(name)
        files = sorted(Path(name).iterdir(), reverse=True)
        for file in files:
            with file.open("rb") as written:
                os.fsync(written.fileno())
        for file in files:
            file.replace(folder / file.name)


def write_file(path: Path, contents: bytes, inputs: Iterable[Path]) -> None:
    check_output(path, inputs)
    with staging(path.parent) as folder:
        (folder / path.name).write_bytes(contents)
