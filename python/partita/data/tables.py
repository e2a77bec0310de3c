"""Reads tables row by row: CSV and TSV as spreadsheets save them, Parquet, Arrow, and the hub's."""

import csv
import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from partita.data.forms import ADVICE, Columns, fold, list_keys
from partita.errors import InputError, summarize
from partita.text import read_lines

Rows = Iterator[tuple[str, dict[str, Any]]]
# The last stands for none: a table of one column may have the others unquoted in its cells.
SEPARATORS = ",;\t|\x1f"
LINES_BEFORE_HEADER = 50
LONGEST_CELL = 2**27
ROWS_AT_ONCE = 256


def split_line(line: str, separator: str) -> list[str]:
    return next(csv.reader([line.rstrip("\n")], delimiter=separator, skipinitialspace=True), [])


def find_header(path: Path, encoding: str | None, columns: Columns) -> tuple[int, str, list[str]]:
    """Its line, its separator and its names. A title or notes may stand above it."""
    lines = list(islice(read_lines(path, encoding), LINES_BEFORE_HEADER))
    splits = [
        (number, separator, split_line(line, separator))
        for number, line in enumerate(lines)
        for separator in reversed(SEPARATORS)
    ]

    def width(split: tuple[int, str, list[str]]) -> tuple[int, int]:
        return sum(bool(cell.strip()) for cell in split[2]), len(split[2])

    if headers := [split for split in splits if columns.recognizes(split[2])]:
        return max(headers, key=width)
    if not "".join(lines).strip():
        raise InputError(f"{path} is empty")
    first = next(number for number, line in enumerate(lines) if line.strip())
    names = max((split for split in splits if split[0] <= first + 2), key=width)[2]
    raise InputError(
        f"{path} has no header with columns that Partita knows; "
        f"it starts with {list_keys(names)[:200]}",
        ADVICE,
    )


def read_cells(path: Path, encoding: str | None, start: int, **dialect: Any) -> Iterator[list[str]]:
    lines = islice(read_lines(path, encoding), start + 1, None)
    return csv.reader(lines, skipinitialspace=True, strict=True, **dialect)


def is_quoted(path: Path, encoding: str | None, start: int) -> bool:
    """Programs write TSV with quotation marks as they come, and spreadsheets as CSV has them."""
    try:
        return all(True for _ in read_cells(path, encoding, start, delimiter="\t"))
    except csv.Error:
        return False


def read_csv(path: Path, encoding: str | None, columns: Columns) -> Rows:
    csv.field_size_limit(LONGEST_CELL)
    start, separator, header = find_header(path, encoding, columns)
    names = [fold(name) for name in header if name.strip()]
    if len(set(names)) < len(names):
        raise InputError(f"{path}: the column '{max(names, key=names.count)}' appears twice")
    is_plain = separator == "\t" and not is_quoted(path, encoding, start)
    quoting = csv.QUOTE_NONE if is_plain else csv.QUOTE_MINIMAL
    number = start + 1
    try:
        for cells in read_cells(path, encoding, start, delimiter=separator, quoting=quoting):
            number += 1
            if "".join(cells[len(header) :]).strip():
                raise InputError(
                    f"{path}: row {number} has {len(cells)} cells, and the header {len(header)}",
                    f"a cell that holds {separator!r} must be in double quotes",
                )
            # Files that were joined repeat their header.
            if "".join(cells).strip() and cells != header:
                padded = [*cells, *[""] * len(header)]
                yield f"{path}: row {number}", dict(zip(header, padded, strict=False))
    except csv.Error as error:
        raise InputError(
            f"{path}: row {number + 1} is not CSV: {error}",
            "a cell that starts with a double quote must end with one, and double those within it",
        ) from error


def read_batches(name: object, schema: Any, batches: Iterable[Any]) -> Rows:
    """`datasets` stores a class as a number, and its names in the schema."""
    classes: dict[str, list[str]] = {}
    with suppress(KeyError, TypeError, ValueError, AttributeError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        classes = {key: each["names"] for key, each in features.items() if "names" in each}
    rows = (row for batch in batches for row in batch.to_pylist())
    for number, row in enumerate(rows, 1):
        for key, names in classes.items():
            row[key] = names[row[key]] if row[key] in range(len(names)) else None
        yield f"{name}: row {number}", row


def read_arrow(path: Path, is_parquet: bool) -> Rows:
    import pyarrow
    import pyarrow.parquet

    try:
        with pyarrow.memory_map(str(path)) as file:
            if is_parquet:
                table = pyarrow.parquet.ParquetFile(file)
                yield from read_batches(path, table.schema_arrow, table.iter_batches(ROWS_AT_ONCE))
            elif file.read_at(6, 0) == b"ARROW1":
                table = pyarrow.ipc.open_file(file)
                batches = map(table.get_batch, range(table.num_record_batches))
                yield from read_batches(path, table.schema, batches)
            else:
                stream = pyarrow.ipc.open_stream(file)
                yield from read_batches(path, stream.schema, stream)
    except pyarrow.ArrowException as error:
        raise InputError(f"{path} cannot be read: {summarize(error)}") from error


def read_hub(name: str) -> Rows:
    """Its split `train`. NAME:SUBSET chooses among several."""
    import datasets

    try:
        table = datasets.load_dataset(*name.split(":", 1), split="train").data.table
    except Exception as error:
        raise InputError(f"{name} is neither a file nor a data set: {summarize(error)}") from error
    return read_batches(name, table.schema, table.to_batches(ROWS_AT_ONCE))
