"""Reads text as people save it: in any form of Unicode, with any line ends, perhaps compressed."""

import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from pathlib import Path

from partita.errors import InputError

MARKED_ENCODINGS = ("utf-8-sig", "utf-16", "utf-32")
OTHER_FORMATS = {
    b"%PDF-": "a PDF file",
    b"PK\x03\x04": "a ZIP archive or an Office file",
    b"PAR1": "a Parquet file",
    b"ARROW1": "an Arrow file",
    b"{\\rtf": "an RTF file",
    b"\x28\xb5\x2f\xfd": "compressed with Zstandard",
    b"\xfd7zXZ": "compressed with xz",
    b"version https://git-lfs": "a Git LFS pointer",
}
# A NUL, or what "surrogateescape" puts for a byte that does not decode.
NOT_TEXT = re.compile("[\0\udc80-\udcff]")


def open_bytes(path: Path) -> io.BufferedReader | gzip.GzipFile:
    file = path.open("rb")
    if not file.peek(2).startswith(b"\x1f\x8b"):
        return file
    file.close()
    return gzip.GzipFile(path)


def decode_lines(path: Path, given: str | None) -> Iterator[str]:
    with open_bytes(path) as file:
        start = file.peek(64)
        for magic, kind in OTHER_FORMATS.items():
            if start.startswith(magic):
                raise InputError(
                    f"{path} is {kind}", "save it as text, CSV or JSON Lines, or give its --format"
                )
        found = json.detect_encoding(start)
        encoding = found if given is None or found in MARKED_ENCODINGS else given
        for number, line in enumerate(io.TextIOWrapper(file, encoding, "surrogateescape"), 1):
            if fault := NOT_TEXT.search(line):
                raise InputError(
                    f"{path}: line {number}, column {fault.end()} is not "
                    f"{encoding.upper()} text, or is a NUL",
                    "if the file is text, name its encoding, as in --encoding cp1252",
                )
            # Files that were joined have marks in the middle, and DOS ended a file with Ctrl-Z.
            yield line.lstrip("\ufeff").removesuffix("\x1a")


def read_lines(path: Path, encoding: str | None = None) -> Iterator[str]:
    """Every line but the last ends in a line feed. A byte order mark overrides `encoding`."""
    try:
        yield from decode_lines(path, encoding)
    except (OSError, EOFError, zlib.error, UnicodeError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"{path} cannot be read: {reason}") from error


def without_blank_ends(lines: Iterator[str]) -> Iterator[str]:
    """Drops the blank lines before and after a text, and its last line feed."""
    held = None
    for line in lines:
        if line.strip():
            body = line.removesuffix("\n")
            yield (held or "") + body
            held = line[len(body) :]
        elif held is not None:
            held += line
