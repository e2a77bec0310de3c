"""Reads a run's logs, also while it writes them."""

import json
from collections.abc import Iterator
from pathlib import Path

LOGS = {"train": "metrics.jsonl", "eval": "evaluations.jsonl"}


def read_log(run: Path, kind: str, after: int = -1) -> Iterator[tuple[int, dict[str, float]]]:
    """Each later step, with its finite figures under names such as train/loss."""
    if not (path := run / LOGS[kind]).exists():
        return
    with path.open() as lines:
        for line in lines:
            if not line.endswith("}\n"):
                return
            figures = json.loads(line)
            if (step := figures.pop("step")) > after:
                yield (
                    step,
                    {f"{kind}/{key}": each for key, each in figures.items() if each is not None},
                )
