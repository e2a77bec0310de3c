"""What a recipe must know of the data that an executable will read."""

import glob
import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from partita.errors import InputError, summarize

READY_SUFFIXES = (".safetensors", ".bin", ".idx", ".npy")
ROWS_MEASURED, LONGEST_MIXTURE = 10_000, 2**20


def sources_of_mixture(path: Path) -> list[Path]:
    """Empty if the file is none."""
    with suppress(ValueError, KeyError, TypeError, OSError):
        if path.suffix == ".json" and path.stat().st_size < LONGEST_MIXTURE:
            return [path.parent / each["data"] for each in json.loads(path.read_bytes())["sources"]]
    return []


def shards_of(path: Path) -> list[Path]:
    if sources := sources_of_mixture(path):
        return [shard for source in sources for shard in shards_of(source)]
    if path.is_dir():
        files = sorted(path.iterdir())
    else:
        files = [path] if path.exists() else sorted(map(Path, glob.glob(str(path))))  # noqa: PTH207
    shards = (file.with_suffix(".bin") if file.suffix == ".idx" else file for file in files)
    return [file for file in dict.fromkeys(shards) if file.suffix in READY_SUFFIXES]


def find_ready_data(given: Sequence[str]) -> Path | None:
    """The path, if an executable reads it as it is."""
    if not any(shards_of(Path(name)) for name in given):
        return None
    if len(given) > 1:
        raise InputError(
            "prepared data is given as one path", "give a folder, a quoted glob or a mixture"
        )
    return Path(given[0])


@dataclass
class Samples:
    path: Path
    held_out: "Samples | None" = None
    # Of one sample, by tensor.
    shapes: dict[str, list[int]] = field(default_factory=dict)
    rows: int = 0
    # Those of token files, which have no rows.
    tokens: int = 0
    # Of some rows, without their padding.
    lengths: list[int] = field(default_factory=list)

    @classmethod
    def read(cls, path: Path, held_out: Path | None = None) -> "Samples":
        samples = cls(path, cls.read(held_out) if held_out else None)
        for shard in shards_of(path):
            try:
                samples.add(shard)
            except Exception as error:
                raise InputError(f"{shard} cannot be read: {summarize(error)}") from error
        return samples

    def add(self, shard: Path) -> None:
        import numpy as np
        from safetensors import safe_open

        if shard.suffix == ".bin":
            with shard.with_suffix(".idx").open("rb") as index:
                width = {1: 1, 2: 1, 3: 2, 4: 4, 5: 8, 8: 2}[index.read(18)[17]]
            self.tokens += shard.stat().st_size // width
        elif shard.suffix == ".npy":
            self.rows, *self.shapes[shard.stem] = np.load(shard, mmap_mode="r").shape
        else:
            with safe_open(shard, "np") as file:
                slices = {name: file.get_slice(name) for name in file.keys()}  # noqa: SIM118
                shapes = {
                    name: shape for name, each in slices.items() if (shape := each.get_shape())
                }
                count = next(iter(shapes.values()))[0]
                for name, shape in shapes.items():
                    self.shapes[name] = max(shape[1:], self.shapes.get(name, []))
                masks = [each for name, each in slices.items() if name.endswith("attention_mask")]
                if masks and not self.lengths:
                    ends = [mask[: min(count, ROWS_MEASURED)].sum(-1) for mask in masks]
                    self.lengths = sorted(np.max(ends, 0).tolist())
                self.rows += count

    def count_at(self, length: int) -> int:
        return self.rows + self.tokens // length
