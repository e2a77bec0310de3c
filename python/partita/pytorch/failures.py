"""Says why a module could not be run or traced, and at which of the user's lines."""

import sysconfig
from pathlib import Path
from traceback import FrameSummary, extract_tb

import torch
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from partita.errors import summarize

LIBRARIES = (
    *(Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")),
    Path(torch.__file__).parents[1],
    Path(__file__).parents[1],
)


def is_users(frame: FrameSummary) -> bool:
    """Generated code has no source to show."""
    return bool(frame.line) and not any(map(Path(frame.filename).is_relative_to, LIBRARIES))


def explain(error: BaseException) -> str:
    while error.__cause__ is not None:
        error = error.__cause__
    cause = summarize(error)
    if isinstance(error, GuardOnDataDependentSymNode):
        cause = "what runs, or a shape, depends on a tensor's value; use torch.where or a mask"
    frames = list(filter(is_users, extract_tb(error.__traceback__)))
    return cause + "".join(f"\nnote: {at.filename}:{at.lineno}: {at.line}" for at in frames[-1:])
