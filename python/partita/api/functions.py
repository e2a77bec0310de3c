"""One function for each command. A keyword is the flag of that name, with `_` for `-`."""

import json
import os
import sys
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from partita.api.objectives import capture, is_objective
from partita.api.places import (
    Data,
    FilePath,
    Model,
    Place,
    is_instance,
    is_path,
    place_arrays,
    place_model,
)
from partita.api.results import Inspection, Plan, Program, Run, Sizing
from partita.api.tool import Value, ask, follow, spell
from partita.errors import DoesNotFitError, InputError
from partita.files import write_file

if TYPE_CHECKING:
    import torch

# A saved plan holds what these chose.
PINS = ("strategy", "shard")
# `size` chooses the devices itself.
DEVICES = ("cluster", "ranks")


def place_source(model: "Model | Plan", example: object) -> Place:
    return place_model(model.model if isinstance(model, Plan) else model, example)


def place_job(
    model: "Model | Plan", example: object, job: dict[str, Any]
) -> tuple[Place, dict[str, Any]]:
    """A loss that is a function becomes a part of the model."""
    return (
        capture(model, example, job) if is_objective(job) else (place_source(model, example), job)
    )


def inspect(model: "Model | Plan", *, example: object = None, **flags: Value) -> Inspection:
    """Describes a model. A module needs an `example` of its inputs, here and below."""
    place = place_source(model, example)
    return Inspection.of(json.loads(ask("inspect", place, *spell(flags), "--json")))


def write_plan(chosen: Plan, output: FilePath | None, html: FilePath | None) -> None:
    if html is not None:
        write_file(Path(html), chosen.page.encode(), [chosen.model.path])
    if output is not None and chosen.fits:
        chosen.save(output)
    elif output is not None:
        print(f"warning: no plan fits, so {os.fspath(output)} is not written", file=sys.stderr)


def at_largest(job: Mapping[str, Value], report: Mapping[str, Any]) -> Mapping[str, Value]:
    """The job with the size that `largest=` has found, for which its plan holds."""
    if report.get("largest") is None:
        return job
    others = {keyword: value for keyword, value in job.items() if keyword != "largest"}
    return others | {"batch": report["batch"], "dim": report["dims"]}


def plan(
    model: "Model | Plan",
    *,
    example: object = None,
    output: FilePath | None = None,
    html: FilePath | None = None,
    **job: Any,
) -> Plan:
    """Chooses a plan. If none fits, this gives the closest, whose `fits` is False."""
    if isinstance(model, Plan):
        job = {**model.job, **job}
    place, job = place_job(model, example, job)
    saved = Place(None, "plan.json")
    page = saved.path.with_name("plan.html")
    flags = spell({**job, "json": True, "html": page, "output": saved})
    report = json.loads(ask("plan", place, *flags, also_accept=DoesNotFitError.exit_status))
    figures = [each.name for each in fields(Plan) if each.repr]
    chosen = Plan(
        **{name: report.get(name) for name in figures},
        report=report,
        page=page.read_text(encoding="utf-8"),
        model=place,
        job=at_largest(job, report),
        saved=saved,
    )
    write_plan(chosen, output, html)
    return chosen


def size(
    model: "Model | Plan", *, device: str | None = None, example: object = None, **job: Any
) -> Sizing:
    """Finds the fewest devices that fit, or that get through `tokens` or `samples` in `days`.

    If no number will do, `devices` is None, and the reason goes to `sys.stderr`.
    """
    if isinstance(model, Plan):
        job = {name: value for name, value in model.job.items() if name not in DEVICES} | job
    place, job = place_job(model, example, job)
    flags = spell({**job, "device": device, "json": True})
    report = ask("size", place, *flags, also_accept=DoesNotFitError.exit_status)
    return Sizing.of(json.loads(report))


def compile(
    model: "Model | Plan", output: FilePath | None = None, *, example: object = None, **job: Any
) -> Program:
    """Compiles a model, or a plan's job. Without `output`, the files last as long as the result."""
    if isinstance(model, Plan):
        model.check_fits()
        planned = {name: value for name, value in model.job.items() if name not in PINS}
        job = planned | {"plan": model.saved} | job
    source, job = place_job(model, example, job)
    program = Place(output, "program")
    report = json.loads(ask("compile", source, *spell(job), "--json", "-o", program))
    return Program(program, report["ranks"], report["strategy"], source)


def split_data(data: Any, found: Inspection) -> tuple[Any, ...]:
    """The arrays, where none has a name."""
    if is_instance(data, "torch.utils.data", "TensorDataset"):
        return tuple(data.tensors)
    if any(is_instance(data, "torch.utils.data", kind) for kind in ("Dataset", "DataLoader")):
        raise InputError(
            f"a {type(data).__name__} cannot be read as data", "give its samples as whole tensors"
        )
    # A list may also be one array's samples, which have an axis less than the input.
    rank = len(found.report["inputs"][0]["shape"]) if found.inputs else 0
    is_list = isinstance(data, list) and data and getattr(data[0], "ndim", None) == rank
    return tuple(data) if is_list or isinstance(data, tuple) else (data,)


def place_data(data: Any, model: Place | None) -> Place:
    if is_path(data):
        return Place(data)
    if not isinstance(data, Mapping):
        data = name_arrays(data, model)
    unread = model.unread if model else []
    return place_arrays({name: array for name, array in data.items() if name not in unread})


def name_arrays(data: Any, model: Place | None) -> dict[str, Any]:
    if model is None:
        raise InputError("arrays without names need a Program", "give a dict of them by name")
    found = inspect(model)
    arrays, names = split_data(data, found), found.inputs
    if len(arrays) > len(names) + 1:
        raise InputError(f"{len(arrays)} arrays are more than {', '.join(names)} and labels")
    return dict(zip([*names, "labels"], arrays, strict=False))


def keep_checkpoints(folder: Place) -> None:
    """After a failure, no result holds on to a temporary folder."""
    if any(folder.path.glob("checkpoint-*")) and folder.keep():
        print(f"note: the run's checkpoints are kept in {folder.path}", file=sys.stderr)


def run(
    program: Program | FilePath,
    data: Data,
    *,
    out: FilePath | None = None,
    eval_data: "Data | None" = None,
    launch: Mapping[str, Value] | None = None,
    quiet: bool = False,
    **flags: Value,
) -> Run:
    """Trains or infers, on the program's ranks, and resumes if `out` has a checkpoint.

    Data is a path, arrays by name, or a tuple of the inputs and then the labels. `flags` are the
    executable's, and `launch` has those of `partita launch`. Without `out`, the folder lasts as
    long as the result.
    """
    model = program.model if isinstance(program, Program) else None
    folder = Place(out, "run")
    places = {"data": place_data(data, model), "out": folder}
    if eval_data is not None:
        places["eval_data"] = place_data(eval_data, model)
    launcher = ["launch", *spell(launch or {})]
    try:
        follow(*launcher, Path(program).absolute(), *spell({**places, **flags}), quiet=quiet)
    except BaseException:
        keep_checkpoints(folder)
        raise
    return Run(folder, model)


def export(
    run: Run | FilePath,
    output: "FilePath | torch.nn.Module | Mapping[str, torch.nn.Module]",
    *,
    model: "Model | Plan | None" = None,
    example: object = None,
    **flags: Value,
) -> None:
    """Writes a run's weights to a file or a folder, or into the modules that were compiled.

    `model` is what the program was compiled from, which a `Run` of a `Program` knows.
    """
    if model is None and isinstance(run, Run):
        model = run.model
    if model is None:
        raise InputError("export needs model=", "give what the program was compiled from")
    source = place_source(model, example)
    words = ["export", str(Path(run).absolute()), *spell({"model": source, **flags}), "-o"]
    if isinstance(output, str | os.PathLike):
        # Not as a Path, which would lose the slash that asks for a folder.
        ask(*words, os.fspath(output))
        return
    from partita.pytorch.modules import as_module, load_weights

    module, weights = as_module(output), Place(None, "weights.safetensors")
    ask(*words, weights)
    load_weights(module, weights.path, source.path)
