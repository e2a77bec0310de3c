"""Finds the records in what the user names: files, folders, globs, and data sets on the hub."""

import glob
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

from partita.data.forms import Columns, record_of
from partita.data.records import LabelledImage, Record, TextFile, read_values
from partita.data.tables import read_arrow, read_csv, read_hub
from partita.errors import InputError
from partita.text import read_lines, without_blank_ends

FORMATS = {
    "jsonl": (".jsonl", ".ndjson", ".json"),
    "csv": (".csv", ".tsv"),
    "parquet": (".parquet",),
    "arrow": (".arrow", ".feather"),
    "text": (".txt",),
}
IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".webp", ".tif", ".tiff")
# What lies beside data in a folder, and is none.
NOTES = re.compile(r"(readme|licen[cs]e|dataset_infos?|dataset_dict|state)(\..*)?", re.IGNORECASE)
TRAINING, TESTING = (
    re.compile(rf"(^|[\W_])({names})([\W_\d]|$)", re.IGNORECASE)
    for names in ("train|training", "test|testing|val|valid|validation|dev|eval")
)
HUB_NAME = re.compile(r"\w[\w.-]*/[\w.-]+(:[\w.-]+)?")


def format_of(path: Path) -> str | None:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    return next((name for name, suffixes in FORMATS.items() if suffix in suffixes), None)


def is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def list_folder(folder: Path) -> list[Path]:
    """Where there are splits, only that for training. A table of images outranks their folders."""
    inside = (path.relative_to(folder) for path in sorted(folder.rglob("*")) if path.is_file())
    files = [
        path
        for path in inside
        if not NOTES.fullmatch(path.name) and not any(p.startswith((".", "__")) for p in path.parts)
    ]
    tables = [path for path in files if format_of(path) not in (None, "text")]
    files = tables or [*filter(is_image, files)] or [*filter(format_of, files)]
    # A class may be called 'train' too, but has no 'test' beside it.
    if any(TESTING.search(str(path.parent if is_image(path) else path)) for path in files):
        files = [path for path in files if TRAINING.search(str(path))] or files
    if not files:
        raise InputError(f"{folder} is a folder without text, tables or images")
    return [folder / path for path in files]


def expand(given: str) -> list[Path] | list[str]:
    """A name on the hub stays a string."""
    path = Path(given)
    if path.is_dir():
        return list_folder(path)
    if path.exists():
        return [path]
    if found := sorted(filter(Path.is_file, map(Path, glob.glob(given, recursive=True)))):  # noqa: PTH207
        return found
    if HUB_NAME.fullmatch(given) and not path.parent.exists() and not format_of(path):
        return [given]
    raise InputError(f"{given} is not there")


@dataclass(frozen=True)
class Sources:
    """Each pass over it reads all records again."""

    given: Sequence[str]
    format: str | None = None
    encoding: str | None = None
    columns: Columns = field(default_factory=Columns)

    def expanded(self) -> list[Path | str]:
        return [each for name in self.given for each in expand(name)]

    def files(self) -> list[Path]:
        return [each for each in self.expanded() if isinstance(each, Path)]

    def __iter__(self) -> Iterator[Record]:
        return chain.from_iterable(map(self.read, self.expanded()))

    def read(self, source: Path | str) -> Iterator[Record]:
        if isinstance(source, str):
            return self.records_of(read_hub(source), Path())
        if is_image(source) and not self.format:
            return iter([LabelledImage(str(source), source, source.absolute().parent.name)])
        kind = self.format or format_of(source)
        if kind in ("parquet", "arrow"):
            return self.records_of(read_arrow(source, kind == "parquet"), source.parent)
        if kind == "csv":
            return self.records_of(read_csv(source, self.encoding, self.columns), source.parent)
        return self.read_lines(source, kind)

    def records_of(self, rows: Iterator[tuple[str, Any]], folder: Path) -> Iterator[Record]:
        return (
            record_of(row, where, self.columns, folder, is_in_table=True) for where, row in rows
        )

    def read_lines(self, path: Path, kind: str | None) -> Iterator[Record]:
        lines, start = read_lines(path, self.encoding), []
        for line in lines:
            start.append(line)
            if line.strip():
                break
        else:
            raise InputError(f"{path} is empty")
        if kind == "jsonl":
            for where, value in read_values(path, chain(start, lines)):
                yield record_of(value, where, self.columns, path.parent)
        elif not self.format and line.lstrip().startswith('{"') and line.rstrip().endswith("}"):
            raise InputError(
                f"{path} looks like JSON Lines",
                "say what to read it as, with --format text or --format jsonl",
            )
        elif self.columns != Columns():
            flag = "--field" if self.columns.only else "--columns"
            raise InputError(f"{flag}: {path} is read as text", "give --format jsonl or csv")
        else:
            yield TextFile(str(path), without_blank_ends(chain(start, lines)))
