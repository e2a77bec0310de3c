"""Checks a small training: its self-test, its results by each route, and compute-sanitizer's."""

import re
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray
from safetensors.numpy import load_file

from .programs import Programs, read_metrics
from .running import Failure, Skipped

# Enough for one step to run, one to be captured, and two to be replayed.
STEPS = 4
SAMPLED_ELEMENTS = 1024
MOMENT_SUFFIX = ".exp_avg"
METRICS = ("loss", "grad_norm")

# Each step's metrics, and under each weight's name a sample of its first moment in AdamW. That is a
# sum of gradients, and shows a wrong mask or a wrong layer that the loss of a fresh model does not.
Results = dict[str, NDArray[np.float64]]


@dataclass(frozen=True)
class Tolerance:
    metrics: float
    moments: float


# Those for moments are what `partita verify` allows a tensor.
TOLERANCES = {
    "fp32": Tolerance(2e-4, 1e-3),
    "fp16": Tolerance(3e-3, 2e-2),
    "bf16": Tolerance(1e-2, 1e-1),
}


def sample(tensor: ArrayLike) -> NDArray[np.float64]:
    elements = np.asarray(tensor, np.float64).ravel()
    count = min(elements.size, SAMPLED_ELEMENTS)
    places = np.linspace(0, elements.size - 1, count).astype(np.intp)
    return np.asarray(elements[places])


def read_results(out: Path) -> Results:
    steps = read_metrics(out)
    state = load_file(out / f"checkpoint-{STEPS:08}/optimizer.safetensors")
    moments = {
        name.removesuffix(MOMENT_SUFFIX): sample(tensor)
        for name, tensor in state.items()
        if name.endswith(MOMENT_SUFFIX)
    }
    return moments | {name: np.array([step[name] for step in steps], float) for name in METRICS}


def root_mean_square(values: NDArray[np.float64]) -> float:
    return float(np.sqrt(np.mean(values**2)))


def compare(actual: Results, expected: Results, tolerance: Tolerance) -> str:
    """Returns the largest errors in words, and fails with the same words if they are too large."""
    metrics = np.max([abs(actual[name] / expected[name] - 1) for name in METRICS])
    sizes = {name: root_mean_square(expected[name]) for name in expected if name not in METRICS}
    # Some gradients are zero but for rounding, such as that of the keys' bias.
    least = 0.1 * float(np.median(list(sizes.values())))
    errors = {
        name: root_mean_square(actual[name] - expected[name]) / max(size, least)
        for name, size in sizes.items()
    }
    worst = max(errors, key=lambda name: np.nan_to_num(errors[name], nan=np.inf))
    words = f"metrics off by {metrics:.1e}, moments by {errors[worst]:.1e}"
    if not (metrics <= tolerance.metrics and errors[worst] <= tolerance.moments):
        raise Failure(f"{words} in {worst}; may be by {tolerance.metrics} and {tolerance.moments}")
    return words


def require_cudnn(printed: str) -> None:
    """A self-test also passes if the compiler gave cuDNN nothing."""
    if not re.search(r"^ok .*cuDNN.*(gradient|filter)", printed, re.MULTILINE):
        raise Failure("cuDNN computed no gradient")


def self_test(programs: Programs, name: str, patience: float = 1) -> None:
    check = f"{name}.self-test"
    with programs.runner.check(check) as remarks:
        printed = programs.launch(check, name, ["--self-test"], patience=patience)
        if programs.contents["programs"][name]["uses_cudnn"]:
            require_cudnn(printed)
        remarks.append(printed.splitlines()[-1])


def train(programs: Programs, check: str, name: str, *flags: str) -> Results:
    programs.launch(check, name, [*programs.training_flags(check, name), "--steps", STEPS, *flags])
    shutil.copy(programs.scratch / check / "metrics.jsonl", programs.runner.logs / f"{check}.jsonl")
    return read_results(programs.scratch / check)


def check_case(programs: Programs, name: str) -> None:
    """Each route is tried whatever became of the others, as that tells where a fault lies."""
    runner, case = programs.runner, programs.contents["programs"][name]
    expected = load_file(programs.folder / "programs" / name / "expected.safetensors")
    tolerance = TOLERANCES[case["precision"]]
    replayed = None
    with runner.check(name) as remarks:
        replayed = train(programs, name, name)
        remarks.append(compare(replayed, expected, tolerance))
    if name not in programs.built:
        return
    self_test(programs, name)
    with runner.check(check := f"{name}.no-graphs") as remarks:
        direct = train(programs, check, name, "--no-graphs")
        words = compare(direct, expected, tolerance)
        if replayed and not all(np.array_equal(direct[key], replayed[key]) for key in direct):
            raise Failure(f"other bits than with graphs; {words}")
        remarks.append("the same bits" if replayed else words)
    for route in case["routes"]:
        with runner.check(check := f"{name}.{route}") as remarks:
            # TF32 has as many digits as FP16.
            allowed = TOLERANCES["fp16"] if route == "tf32" else tolerance
            remarks.append(compare(train(programs, check, name, f"--{route}"), expected, allowed))


def sanitize(programs: Programs, name: str) -> None:
    for tool in programs.contents["programs"][name]["sanitizers"]:
        with programs.runner.check(check := f"{name}.{tool}"):
            if programs.is_emulated or not shutil.which("compute-sanitizer"):
                raise Skipped("needs a GPU and compute-sanitizer")
            wrapper = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1"]
            # The libraries' kernels take long to check, and are not ours to mend.
            wrapper += ["--kernel-name", "kns=partita"]
            flags = [*programs.training_flags(check, name), "--steps", 1, "--no-graphs"]
            programs.launch(check, name, flags, wrapper=wrapper, patience=2)
