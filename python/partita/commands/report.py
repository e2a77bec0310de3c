"""Draws a run's curves, or sends them to Weights & Biases or MLflow.

Examples:
  partita report run/ -o curves.html
  partita report run/ --to wandb --follow
"""

import argparse
import json
import time
from pathlib import Path

from partita.errors import InputError
from partita.files import write_file
from partita.watching.curves import draw_curves
from partita.watching.logs import LOGS
from partita.watching.trackers import TRACKERS, tracking


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run", type=Path, metavar="RUN", help="The --out of an executable")
    add("-o", "--output", type=Path, metavar="FILE", help="The page. Default: RUN/curves.html")
    add("--to", choices=tuple(TRACKERS), action="append", default=[], help="Repeatable")
    add("--follow", action="store_true", help="Go on until the run's status is no longer 'running'")


def write_curves(run: Path, output: Path | None = None) -> Path:
    page = output or run / "curves.html"
    write_file(page, draw_curves(run).encode(), [run / name for name in LOGS.values()])
    return page


def run(flags: argparse.Namespace) -> int:
    status = flags.run / "status.json"
    if not status.exists():
        raise InputError(f"{flags.run} is not the folder of a training run")
    with tracking(flags.run, flags.to):
        while flags.follow and json.loads(status.read_text())["state"] == "running":
            time.sleep(1)
    print(f"wrote {write_curves(flags.run, flags.output)}")
    return 0
