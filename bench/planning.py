"""Asks Partita for a plan, and for what it predicts of it."""

import json
from dataclasses import dataclass

from partita import DoesNotFitError
from partita.api import tool

# Strategy keys are left out of a summary while they have these values.
USUAL = {"dp": 1, "tp": 1, "pp": 1, "cp": 1, "zero": 0, "sp": 0, "recompute": "none"}


@dataclass(frozen=True)
class Plan:
    seconds: float
    fits: bool
    summary: str


def ask(*arguments: object) -> Plan:
    words = [*map(str, arguments), "--json"]
    answer = json.loads(tool.ask(*words, also_accept=DoesNotFitError.exit_status))
    strategy = answer["strategy"]
    keys = [key for key, usual in USUAL.items() if strategy[key] != usual] + ["micro-batch"]
    keys += ["schedule"] if strategy["pp"] > 1 else []
    summary = ",".join(f"{key}={strategy[key]}" for key in keys)
    return Plan(answer["step_seconds"], answer["fits"], summary)
