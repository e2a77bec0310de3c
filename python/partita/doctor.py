"""Looks at what this machine can build and run. It changes nothing."""

import importlib.metadata
import json
import os
import re
import shutil
import struct
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from partita.errors import PartitaError
from partita.installation import ACTIVATE, REINSTALL, build_command, find_tool
from partita.launching.mpirun import as_caller, count_cores
from partita.safetensors_header import safetensors_header

TARGETS = ("cpu", "cuda", "cuda-emulated")
PYTHON_PACKAGES = {
    "import": ("torch", "transformers", "onnx", "onnxscript", "onnx-ir"),
    "data": ("numpy", "transformers", "jinja2"),
}
PATIENCE_SECONDS = 300
TRIAL_MODEL = """
<ir_version: 8, opset_import: ["" : 18]>
trial (float[batch, 2] x) => (float[batch, 2] y) <float[2, 2] w = {1, 2, 3, 4}> { y = MatMul(x, w) }
"""


@dataclass(frozen=True)
class Finding:
    subject: str
    ok: bool
    detail: str
    advice: str = ""


def output_of(*command: object) -> str:
    """Raises with the gist of what a command said if it fails."""
    words = [str(word) for word in command]
    try:
        done = subprocess.run(
            words, capture_output=True, stdin=subprocess.DEVNULL, timeout=PATIENCE_SECONDS
        )
    except OSError as error:
        raise PartitaError(f"cannot run {words[0]}: {error.strerror}") from error
    except subprocess.TimeoutExpired as error:
        raise PartitaError(f"{words[0]} did not finish in {PATIENCE_SECONDS} s") from error
    if done.returncode != 0:
        lines = (done.stderr + done.stdout).decode(errors="replace").splitlines()
        said = [line.strip() for line in lines if line.strip("- ")]
        gist = [line for line in said if line.startswith("error:")] or said
        raise PartitaError(gist[0] if gist else f"{words[0]} exits with status {done.returncode}")
    return done.stdout.decode(errors="replace")


def version_of(subject: str, program: object, advice: str) -> Finding:
    try:
        lines = output_of(program, "--version").splitlines() or [""]
    except PartitaError as error:
        return Finding(subject, False, str(error), advice)
    line = next((line for line in lines if re.search(r"\d\.\d", line)), lines[0])
    return Finding(subject, True, f"{line.partition(' (http')[0]} at {shutil.which(str(program))}")


def check_target(target: str) -> list[Finding]:
    command = build_command(target)
    if command is None:
        advice = ("" if target == "cpu" else "install the CUDA toolkit and NCCL, and ") + REINSTALL
        return [Finding(f"{target} target", False, "not built", advice)]
    libraries = [Path(word) for word in command if re.fullmatch(r"/.*\.(a|so[.\d]*)", word)]
    missing = [str(library) for library in dict.fromkeys(libraries) if not library.exists()]
    shared = ", ".join(library.resolve().name for library in libraries if library.suffix != ".a")
    return [
        version_of(f"{target} compiler", command[0], REINSTALL),
        Finding(f"{target} libraries", False, f"missing: {', '.join(missing)}", REINSTALL)
        if missing
        else Finding(f"{target} libraries", True, shared),
    ]


def check_processor() -> Finding:
    described = Path("/proc/cpuinfo").read_text()
    name = re.search(r"model name\s*: (.*)", described)
    units = [unit for unit in ("avx2", "avx512f", "avx512_bf16", "amx_bf16") if unit in described]
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    facts = [name[1] if name else os.uname().machine, f"{count_cores()} cores", *units]
    return Finding("processor", True, ", ".join([*facts, f"{memory:.1f} GiB"]))


@dataclass(frozen=True)
class Gpu:
    name: str
    mebibytes: int
    capability: float
    driver: str


def query_gpus() -> list[Gpu]:
    fields = "index,name,memory.total,compute_cap,driver_version"
    table = output_of("nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader")
    rows = re.findall(r"^\d+, (.*), (\d+) MiB, ([\d.]+), (.*)$", table, re.MULTILINE)
    return [
        Gpu(name, int(size), float(capability), driver) for name, size, capability, driver in rows
    ]


def find_gpus() -> list[Gpu]:
    """As many as CUDA_VISIBLE_DEVICES leaves."""
    gpus = query_gpus() if shutil.which("nvidia-smi") else []
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return gpus
    names = [name.strip() for name in visible.split(",") if name.strip() not in ("", "-1")]
    by_number = {str(number): gpu for number, gpu in enumerate(gpus)}
    return [by_number.get(name, gpus[0]) for name in names[: len(gpus)]]


def check_gpus() -> list[Finding]:
    advice = "--target cuda programs compile here, and run where there is a GPU"
    if shutil.which("nvidia-smi") is None:
        return [Finding("GPUs", False, "none: nvidia-smi is not on the PATH", advice)]
    try:
        gpus = query_gpus()
    except PartitaError as error:
        return [Finding("GPUs", False, str(error), "check the NVIDIA driver")]
    return [
        Finding(
            f"GPU {index}",
            True,
            f"{gpu.name}, {gpu.mebibytes} MiB, capability {gpu.capability}, driver {gpu.driver}",
        )
        for index, gpu in enumerate(gpus)
    ] or [Finding("GPUs", False, "none", advice)]


def check_packages(command: str, names: Sequence[str]) -> Finding:
    found, missing = [], []
    for name in names:
        try:
            found.append(f"{name} {importlib.metadata.version(name)}")
        except importlib.metadata.PackageNotFoundError:
            missing.append(name)
    subject = f"partita {command}"
    if missing:
        advice = "install them, or set PARTITA_PYTHON to an interpreter that has them"
        return Finding(subject, False, f"{sys.executable} lacks {', '.join(missing)}", advice)
    return Finding(subject, True, ", ".join(found))


def try_training(target: str, ranks: int) -> Finding:
    """Takes one step whose loss is known: x @ w is [[1, 2], [3, 4]], and the labels are 0."""
    subject = f"{target} trial"
    with tempfile.TemporaryDirectory(prefix="partita-doctor-") as name:
        model, data, program, out = (
            Path(name, file) for file in ("m.onnxtxt", "d.safetensors", "program", "out")
        )
        model.write_text(TRIAL_MODEL)
        header = safetensors_header({"x": (2, 2), "labels": (2, 2)}, "F32")
        data.write_bytes(header + struct.pack("<8f", 1, 0, 0, 1, 0, 0, 0, 0))
        job = ("--loss", "mse", "--batch", 2, "--strategy", f"dp={ranks}", "--target", target)
        mpirun = (
            "mpirun",
            *as_caller(),
            "--map-by",
            ":OVERSUBSCRIBE",
            "--bind-to",
            "none",
            "-n",
            ranks,
        )
        try:
            output_of(find_tool(), "compile", model, *job, "-o", program)
            output_of(*mpirun, program, "--data", data, "--out", out, "--steps", 1)
        except PartitaError as error:
            return Finding(subject, False, str(error).removeprefix("error: "))
        loss = json.loads((out / "metrics.jsonl").read_text())["loss"]
    if loss is None or abs(loss - 7.5) > 1e-5:
        return Finding(subject, False, f"a step gives the loss {loss}, which should be 7.5")
    return Finding(
        subject, True, f"compiled, and trained a step on {ranks} rank{'s' * (ranks > 1)}"
    )


def examine(target: str) -> list[Finding]:
    """The last finding is a trial of `target`, which decides whether the machine is ready."""
    gpus = check_gpus()
    return [
        version_of("partita", find_tool(), REINSTALL),
        check_processor(),
        *gpus,
        version_of("MPI", "mpirun", ACTIVATE),
        *(finding for each in TARGETS for finding in check_target(each)),
        *(check_packages(command, names) for command, names in PYTHON_PACKAGES.items()),
        try_training(target, min(2, len(gpus)) if target == "cuda" else 2),
    ]
