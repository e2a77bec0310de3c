"""Writes labelled records as rows of one length: one to a row, or packed."""

import tempfile
from array import array
from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from partita.data.labelling import IGNORED, Labelled
from partita.data.tokenizing import Tokenizer
from partita.safetensors_header import safetensors_header

ELEMENT = np.dtype("<i4")


def pack(lengths: Sequence[int], width: int) -> list[list[int]]:
    """Puts each record, longest first, into the fullest row that has room for it."""
    rows: list[list[int]] = []
    rows_with_room: defaultdict[int, list[int]] = defaultdict(list)
    rooms: list[int] = []
    for record in sorted(range(len(lengths)), key=lambda record: -lengths[record]):
        fit = bisect_left(rooms, lengths[record])
        if fit == len(rooms):
            room, row = width, len(rows)
            rows.append([])
        else:
            room = rooms[fit]
            row = rows_with_room[room].pop()
            if not rows_with_room[room]:
                del rooms[fit]
        rows[row].append(record)
        room -= lengths[record]
        if not rows_with_room[room]:
            insort(rooms, room)
        rows_with_room[room].append(row)
    return sorted(sorted(row) for row in rows)


class SampleFile:
    """Records wait on disk, since the rows can be laid out only when all lengths are known."""

    def __init__(self, path: Path, sides: Sequence[str] = ("",)) -> None:
        """`sides` begin the names of a sample's several sequences, which are appended in turn."""
        self.path, self.sides = path, sides
        self.spool = tempfile.TemporaryFile(dir=path.parent)  # noqa: SIM115
        self.offsets, self.lengths = array("q"), array("q")
        self.label_count = 0

    def append(self, record: Labelled) -> None:
        # Nothing predicts a first token. In a packed row, the record before it otherwise would.
        labels = [IGNORED, *record.labels[1:]]
        self.offsets.append(self.spool.tell())
        self.lengths.append(len(labels))
        self.label_count += len(labels) - labels.count(IGNORED)
        self.spool.write(np.array([record.tokens, labels], ELEMENT).data)

    def close(self) -> None:
        self.spool.close()

    def fill_row(self, records: list[int], width: int, padding: int) -> np.ndarray:
        """Its tokens, labels, positions and mask. Padding counts its positions as a record does."""
        row = np.empty((4, width), ELEMENT)
        start = 0
        for record in records:
            length = self.lengths[record]
            self.spool.seek(self.offsets[record])
            stored = np.frombuffer(self.spool.read(2 * length * ELEMENT.itemsize), ELEMENT)
            row[:, start : start + length] = [*stored.reshape(2, -1), range(length), [1] * length]
            start += length
        row[:, start:] = [[padding], [IGNORED], [0], [0]]
        row[2, start:] = np.arange(width - start)
        return row

    def write(self, width: int, tokenizer: Tokenizer, packed: bool) -> int:
        """Returns the number of rows."""
        rows = pack(self.lengths, width) if packed else [[n] for n in range(len(self.lengths))]
        count = len(rows) // len(self.sides)
        # With an attention mask, models no longer look at positions to keep records apart.
        names = ["input_ids", "labels", "position_ids", *([] if packed else ["attention_mask"])]
        shapes = {side + name: (count, width) for side in self.sides for name in names}
        header = safetensors_header(
            shapes, "I32", packed="true" if packed else "false", tokenizer=tokenizer.fingerprint
        )
        with self.path.open("wb") as file:
            file.write(header)
            for number, records in enumerate(rows):
                sample, side = divmod(number, len(self.sides))
                row = self.fill_row(records, width, tokenizer.padding)[: len(names)]
                for tensor, values in enumerate(row, side * len(names)):
                    file.seek(len(header) + (tensor * count + sample) * values.nbytes)
                    file.write(values.data)
        return count
