"""The folder of `partita train`, in which each stage keeps its result for the next call."""

import fcntl
import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from partita.errors import InputError

LOCK = ".train.lock"


@contextmanager
def claimed(output: Path) -> Iterator[Path]:
    """Gives the run's folder. One that was made here goes again if no stage has succeeded."""
    run, is_new = output / "run", not output.exists()
    if not is_new and not (run / LOCK).exists() and (not output.is_dir() or any(output.iterdir())):
        raise InputError(
            f"{output} exists, and is not from partita train", "choose another name with -o"
        )
    run.mkdir(parents=True, exist_ok=True)
    with (run / LOCK).open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"another partita train is using {output}") from None
        try:
            yield run
        finally:
            if is_new and [path.name for path in run.iterdir()] == [LOCK]:
                shutil.rmtree(output)


def recall(folder: Path) -> dict[str, Any]:
    """A finished stage's `key` and `facts`. Empty if there is none."""
    record = folder / "stage.json"
    return dict(json.loads(record.read_text())) if record.exists() else {}


def stage(folder: Path, key: object, make: Callable[[Path], dict[str, Any]]) -> dict[str, Any]:
    """What `make` says of the folder that it has filled for this key, now or earlier."""
    if recall(folder).get("key") != repr(key):
        draft = folder.with_suffix(".partial")
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir()
        try:
            (draft / "stage.json").write_text(json.dumps({"key": repr(key), "facts": make(draft)}))
            shutil.rmtree(folder, ignore_errors=True)
            draft.rename(folder)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    return dict(recall(folder)["facts"])
