"""Keeps imported models and compiled programs between calls."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from partita.installation import find_tool

# Each entry holds a copy of the weights.
ENTRIES_KEPT = 4


def stamps_of(files: Iterable[Path]) -> list[tuple[str, int, int, int]]:
    """Changes whenever one of the files does."""
    found = ((str(file.resolve()), file.stat()) for file in sorted(files) if file.is_file())
    return [(name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for name, stat in found]


def cached(kind: str, key: object, make: Callable[[Path], object]) -> Path:
    """The folder that `make` has filled for this key and this Partita, now or earlier."""
    base = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    root = Path(os.environ.get("PARTITA_CACHE") or Path(base, "partita"), "generate", kind)
    root.mkdir(parents=True, exist_ok=True)
    identity = repr((key, stamps_of([find_tool()])))
    entry = root / hashlib.sha256(identity.encode()).hexdigest()[:24]
    if not entry.is_dir():
        with tempfile.TemporaryDirectory(prefix=".", dir=root) as scratch:
            draft = Path(scratch, "entry")
            draft.mkdir(mode=0o700)
            make(draft)
            # Another process may have been faster.
            with suppress(OSError):
                draft.rename(entry)
    os.utime(entry)
    newest_first = sorted(root.glob("[!.]*"), key=lambda each: -each.stat().st_mtime)
    for unused in newest_first[ENTRIES_KEPT:]:
        shutil.rmtree(unused, ignore_errors=True)
    return entry
