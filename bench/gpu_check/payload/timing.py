"""Times a training step beside PyTorch's, and profiles the kernels of both."""

import contextlib
import importlib.util
import math
import shutil
import statistics
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from . import profiles
from .comparing import self_test
from .programs import PROFILER, Programs, read_metrics
from .running import Failure, Skipped

# The first half of them warm up.
STEPS = 24
# A large model takes this many times as long as a small case to be drawn, compiled and run.
PATIENCE = 2.5
GOAL = 1.1


def run_partita(
    programs: Programs,
    check: str,
    name: str,
    flags: Sequence[str] = (),
    variables: Mapping[str, str] | None = None,
) -> None:
    """Kills the program after its steps, as it would end with a checkpoint of many gigabytes."""
    endless = ["--steps", 10**6, "--save-every", 0, "--on-corruption", "warn"]
    # As in PyTorch's run, so that the losses can be compared by eye.
    start = ["--init", "--init-std", 0.02, "--no-shuffle"]
    programs.launch(
        check,
        name,
        [*programs.training_flags(check, name), *start, *endless, *flags],
        variables=variables,
        patience=PATIENCE,
        until=lambda: len(read_metrics(programs.scratch / check)) >= STEPS,
    )


def run_pytorch(programs: Programs, check: str, name: str, mode: str, steps: int = STEPS) -> None:
    if not all(map(importlib.util.find_spec, ("torch", "transformers"))):
        raise Skipped("needs PyTorch and transformers")
    if programs.is_emulated and mode == "compiled":
        raise Skipped("needs a GPU")
    timed = programs.contents["programs"][name]
    command = [sys.executable, Path(__file__).with_name("pytorch_step.py")]
    command += [programs.folder / "programs" / name, "--out", programs.scratch / check]
    command += ["--device", "cpu" if programs.is_emulated else "cuda", *timed["flags"]]
    command += ["--batch", timed["batch"], "--steps", str(steps)]
    command += ["--compile"] if mode == "compiled" else []
    programs.runner.run(check, command, PATIENCE * programs.patience)


def warm_up_pytorch(programs: Programs, name: str) -> None:
    """Fills torch.compile's cache while the GPU is idle. The timed run reports any trouble."""
    with contextlib.suppress(Failure, Skipped):
        run_pytorch(programs, f"{name}.warm-up", name, "compiled", steps=1)


def note_step(programs: Programs, name: str, contestant: str) -> str:
    """Keeps the median time of a finished run's step, and returns it in words."""
    check = f"{name}.{contestant}"
    steps = read_metrics(programs.scratch / check)[:STEPS]
    shutil.copy(programs.scratch / check / "metrics.jsonl", programs.runner.logs / f"{check}.jsonl")
    losses = [math.nan if step["loss"] is None else step["loss"] for step in steps]
    if not all(map(math.isfinite, losses)):
        raise Failure("the loss is not finite")
    seconds = [step["seconds"] for step in steps[STEPS // 2 :]]
    median = programs.runner.figures[name][contestant] = statistics.median(seconds)
    spread = f"{1e3 * min(seconds):.1f} to {1e3 * max(seconds):.1f}"
    label = "emulated, " if programs.is_emulated else ""
    return f"{1e3 * median:.1f} ms ({label}{spread}), loss from {losses[0]:.2f} to {losses[-1]:.2f}"


def note_profile(programs: Programs, check: str, record: Path) -> str:
    if not record.exists():
        raise Failure("no kernel was recorded")
    kernels = profiles.per_step(record.read_text(errors="replace"))
    (programs.runner.logs / f"{check}.kernels.txt").write_text(profiles.tabulate(kernels))
    launches, seconds = sum(k.launches for k in kernels), sum(k.seconds for k in kernels)
    return f"{launches:.0f} kernels take {1e3 * seconds:.1f} ms"


def time_partita(programs: Programs, name: str, route: str = "") -> bool:
    contestant = f"partita-{route}" if route else "partita"
    with programs.runner.check(check := f"{name}.{contestant}") as remarks:
        run_partita(programs, check, name, [f"--{route}"] if route else [])
        remarks.append(note_step(programs, name, contestant))
    return programs.runner.passed(check)


def time_pytorch(programs: Programs, name: str, mode: str) -> None:
    with programs.runner.check(check := f"{name}.{mode}") as remarks:
        try:
            run_pytorch(programs, check, name, mode)
        except Failure:
            # The profile comes last, and its failure must not cost the time.
            if len(read_metrics(programs.scratch / check)) < STEPS:
                raise
        remarks.append(note_step(programs, name, mode))
        if not programs.is_emulated:
            remarks.append(note_profile(programs, check, programs.scratch / check / "kernels.tsv"))


def profile_partita(programs: Programs, name: str) -> None:
    with programs.runner.check(check := f"{name}.profile") as remarks:
        if programs.is_emulated:
            raise Skipped("needs a GPU")
        record = programs.scratch / f"{check}.tsv"
        injection = {"CUDA_INJECTION64_PATH": str(programs.path_of(PROFILER))}
        run_partita(programs, check, name, [], injection | {"PARTITA_KERNEL_TIMES": str(record)})
        remarks.append(note_profile(programs, f"{name}.partita", record))


def time_all(programs: Programs, names: Sequence[str]) -> None:
    """The figures that matter most come first, for all models, in case time runs out."""
    working = []
    for name in names:
        programs.runner.figures[name] = dict(programs.contents["programs"][name]["predictions"])
        if time_partita(programs, name):
            working.append(name)
        elif name in programs.built and not time_partita(programs, name, "no-graphs"):
            time_partita(programs, name, "no-cudnn")
        time_pytorch(programs, name, "compiled")
    for name in names:
        time_pytorch(programs, name, "eager")
    for name in working:
        profile_partita(programs, name)
        time_partita(programs, name, "atomics")
    for name in names:
        if name in programs.built:
            self_test(programs, name, PATIENCE)


def summarize(name: str, figures: Mapping[str, float]) -> str:
    def milliseconds(key: str) -> str:
        return f"{1e3 * figures[key]:.1f} ms" if key in figures else "no time"

    parts = [f"Partita {milliseconds('partita')}", f"predicted {milliseconds('step_seconds')}"]
    if "tensor_core_share" in figures:
        parts[-1] += f" with {figures['tensor_core_share']:.0%} on tensor cores"
    for key, title in (("eager", "PyTorch eager"), ("compiled", "torch.compile")):
        if {key, "partita"} <= figures.keys():
            parts.append(f"{figures['partita'] / figures[key]:.2f}x {title}'s {milliseconds(key)}")
        else:
            parts.append(f"{title} {milliseconds(key)}")
    return f"{name}: {', '.join(parts)} (the goal is {GOAL}x)"
