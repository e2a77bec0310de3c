"""Writes samples of several named arrays, padded to one length."""

import pickle
import tempfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from partita.safetensors_header import safetensors_header

Sample = Mapping[str, np.ndarray]
ELEMENT_TYPES = {"int32": "I32", "float32": "F32", "float16": "F16"}


class ArrayFile:
    """Samples wait on disk, since they can be laid out only when the longest is known."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.spool = tempfile.TemporaryFile(dir=path.parent)  # noqa: SIM115
        self.count = 0
        self.shapes: dict[str, tuple[int, ...]] = {}
        self.types: dict[str, str] = {}

    def append(self, sample: Sample) -> None:
        pickle.dump(sample, self.spool)
        self.count += 1
        for name, values in sample.items():
            self.shapes[name] = max(values.shape, self.shapes.get(name, ()))
            self.types[name] = ELEMENT_TYPES[values.dtype.name]

    def close(self) -> None:
        self.spool.close()

    def write(
        self, shapes: Mapping[str, tuple[int, ...]], padding: Mapping[str, int], **metadata: str
    ) -> None:
        """`padding` is 0 where it has no entry."""
        all_shapes = {name: (self.count, *shape) for name, shape in shapes.items()}
        header = safetensors_header(all_shapes, self.types, **metadata)
        self.spool.seek(0)
        with self.path.open("wb") as file:
            file.write(header)
            for number in range(self.count):
                sample, start = pickle.load(self.spool), len(header)
                for name, shape in shapes.items():
                    values = np.full(shape, padding.get(name, 0), sample[name].dtype)
                    values[tuple(map(slice, sample[name].shape))] = sample[name]
                    file.seek(start + number * values.nbytes)
                    file.write(values.tobytes())
                    start += self.count * values.nbytes
