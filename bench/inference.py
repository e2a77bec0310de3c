"""Times batches of inference in Partita and ONNX Runtime, in turns on the same cores and data."""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from statistics import median

from safetensors.numpy import load_file, save_file

from bench.measuring import (
    describe_machine,
    export,
    keep_to_cores,
    measure,
    parser_for,
    print_table,
)
from bench.planning import ask
from bench.workloads import BATCHES, WORK, WORKLOADS, Task, Workload
from devtools.local_ranks import MPIRUN

RANKS = 2
TOLERANCE = 1e-3


def run_partita(workload: Workload, program: Path, data: Path, out: Path) -> list[float]:
    # All logits are computed. Writing them all would time the disk.
    kept = ["--last-position"] if workload.task is Task.NEXT_TOKEN else []
    traced = ["--trace", "--trace-steps", 10**6]
    measure(*MPIRUN, "-n", RANKS, program, "--data", data, "--out", out, *kept, *traced)
    events = json.loads((out / "trace.json").read_text())["traceEvents"]
    return [event["dur"] / 1e6 for event in events if (event["name"], event["pid"]) == ("step", 1)]


def run_peer(workload: Workload, batch: int, data: Path, out: Path) -> list[float]:
    rank = [sys.executable, "-m", "bench.onnxruntime_rank", workload.model]
    measure(*rank, "--batch", batch, "--data", data, "--out", out)
    return list(json.loads((out / "seconds.json").read_text()))


def output_difference(*folders: Path) -> float:
    own, theirs = (load_file(folder / "outputs.safetensors")["logits"] for folder in folders)
    gap = float(abs(own.reshape(theirs.shape) - theirs).max())
    if not gap <= TOLERANCE:
        sys.exit(f"bench: the outputs differ by {gap}")
    return gap


def race(workload: Workload, options: argparse.Namespace, folder: Path) -> list[str]:
    export(workload)
    program, data = folder / "infer", folder / "data.safetensors"
    # The first batch of a run is left out.
    samples = [
        index % (BATCHES * workload.batch) for index in range((1 + options.steps) * options.batch)
    ]
    save_file({"inputs": load_file(workload.data)["inputs"][samples]}, data)
    job = [workload.model, "--batch", options.batch, *workload.size_flags, "--ranks", RANKS]
    plan = ask("compile", *job, "-o", program)
    turns = []
    for _ in range(options.rounds):
        ours, theirs = (Path(tempfile.mkdtemp(dir=folder)) for _ in range(2))
        peer = run_peer(workload, options.batch, data, theirs)
        turns.append((median(peer[1:]), median(run_partita(workload, program, data, ours)[1:])))
        gap = output_difference(ours, theirs)
    ratios = [peer / own for peer, own in turns]
    return [
        f"{workload.name}, {options.batch} x {workload.positions}",
        plan.summary,
        *(f"{median(side):.3f}" for side in zip(*turns, strict=True)),
        f"{median(ratios):.2f}x",
        f"{min(ratios):.2f}-{max(ratios):.2f}",
        f"{gap:.0e}",
    ]


def main(arguments: list[str]) -> None:
    parser = parser_for("inference", __doc__)
    add = parser.add_argument
    texts = [name for name, each in WORKLOADS.items() if each.task is not Task.IMAGE_CLASS]
    add("--workloads", nargs="+", choices=texts, default=["gpt2", "bert"], help="models")
    add("--batch", type=int, default=8, help="samples in a batch")
    add("--rounds", type=int, default=3, help="runs of each side")
    add("--steps", type=int, default=2, help="timed batches in a run")
    options = parser.parse_args(arguments)
    if min(options.batch, options.rounds, options.steps) < 1:
        parser.error("--batch, --rounds and --steps must be at least 1")
    keep_to_cores(RANKS)
    WORK.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=WORK) as folder:
        rows = [race(WORKLOADS[name], options, Path(folder)) for name in options.workloads]
    title = f"fp32; median of {options.rounds} x {options.steps} batches on {describe_machine()}"
    header = ["Model", "Plan", "ONNX Runtime (s)", "Partita (s)", "Partita's speed", "Rounds"]
    print_table(title, [*header, "Output difference"], rows)
