"""Partita compiles ONNX models into native programs that train or run them on many ranks.

    program = partita.compile("model.onnx", loss="mse", batch=32, ranks=2)
    run = partita.run(program, {"x": x, "labels": y}, steps=100, out="run")
    partita.export(run, "tuned.onnx")

Each function runs the `partita` command of its name. Importing this package needs only the
standard library.
"""

from partita.api.functions import compile, export, inspect, plan, run, size
from partita.api.live import Live, start
from partita.api.objectives import Update
from partita.api.results import Inspection, Option, Plan, Program, Run, Sizing
from partita.errors import DoesNotFitError, InputError, PartitaError
from partita.generating.answers import Answer
from partita.generating.function import generate
from partita.generating.grpo import grpo

__all__ = [
    "Answer",
    "DoesNotFitError",
    "InputError",
    "Inspection",
    "Live",
    "Option",
    "PartitaError",
    "Plan",
    "Program",
    "Run",
    "Sizing",
    "Update",
    "compile",
    "export",
    "generate",
    "grpo",
    "inspect",
    "plan",
    "run",
    "size",
    "start",
]
