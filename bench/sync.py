"""Trains the demo's GPT on two replicas with each sync method: for its loss and its bytes on this
machine, and for its step time over a slow link between two network namespaces."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from statistics import mean, median

from bench.link import linked_hosts
from bench.measuring import describe_machine, measure, print_table, progress
from bench.workloads import WORK
from devtools.local_ranks import MPIRUN

DEMO = Path(__file__).resolve().parents[1] / "examples/demo/demo.py"
WRITE_DEMO = (
    "import os, runpy, sys; os.chdir(sys.argv[2]); runpy.run_path(sys.argv[1])[sys.argv[3]]()"
)
ADAMW = "--lr 2e-3 --clip 1"
SGD = "--lr 0.1 --momentum 0.9 --clip 1"
# Timed steps come after the dense and ramping ones, and span whole periods.
SKIPPED_STEPS, TIMED_STEPS = 4, 8


@dataclass(frozen=True)
class Method:
    compiling: str
    recipe: str = ADAMW
    # Added to the recipe: for the whole run, and to reach the last phase at once.
    ramp: str = ""
    shortcut: str = ""

    @property
    def ranks(self) -> int:
        return 3 if "server" in self.compiling else 2


METHODS = {
    "exact": Method(""),
    "fp16": Method("--sync fp16"),
    "bf16": Method("--sync bf16"),
    "1bit-adam": Method(
        "--sync 1bit-adam", f"{ADAMW} --eps 1e-4", "--dense-steps 60", "--dense-steps 2"
    ),
    "local-sgd": Method("--sync local-sgd"),
    "adaptive-local-sgd": Method("--sync adaptive-local-sgd"),
    "server": Method("--sync server"),
    "async-server": Method("--sync async-server"),
    "geo-server": Method("--sync geo-server"),
    "exact, SGD": Method("--optimizer sgd", SGD),
    "dgc": Method("--optimizer sgd --sync dgc", SGD, "--ramp-steps 30", "--ramp-steps 1"),
}


def train(mpirun: list[str], program: Path, steps: int, flags: str) -> dict[str, list[float]]:
    """Gives the columns of the run's metrics."""
    data = program.with_name("text.safetensors")
    with tempfile.TemporaryDirectory(dir=program.parent) as out:
        measure(*mpirun, program, "--data", data, "--out", out, "--steps", steps, *flags.split())
        lines = list(map(json.loads, Path(out, "metrics.jsonl").read_text().splitlines()))
    return {name: [line[name] for line in lines] for name in lines[0]}


def compile_all(folder: Path, names: list[str]) -> dict[str, Path]:
    measure(sys.executable, "-c", WRITE_DEMO, DEMO, folder, "write_model_and_data")
    job = [folder / "gpt.onnx", "--loss", "causal-lm", "--batch", 16]
    programs = {name: folder / f"train-{index}" for index, name in enumerate(names)}
    for name, program in programs.items():
        progress(f"compiling {name}")
        flags = ["--strategy", "dp=2,zero=0,micro-batch=8", *METHODS[name].compiling.split()]
        measure("partita", "compile", *job, *flags, "-o", program)
    return programs


def measure_losses(programs: dict[str, Path], steps: int) -> None:
    rows = []
    for name, program in programs.items():
        progress(f"training with {name}")
        method = METHODS[name]
        mpirun = [*MPIRUN, "-n", str(method.ranks)]
        run = train(mpirun, program, steps, f"{method.recipe} {method.ramp}")
        last = [float("nan") if loss is None else loss for loss in run["loss"][-20:]]
        sent = mean(run["bytes_sent"][-24:])
        rows.append([name, f"{run['loss'][0]:.2f}", f"{mean(last):.2f}", f"{sent / 1000:.1f}"])
    header = ["Method", "First loss", "Mean of the last 20", "kB sent a step, at the end"]
    print_table(f"{steps} steps", header, rows)


def measure_times(folder: Path, programs: dict[str, Path], megabits: float, rounds: int) -> None:
    seconds = defaultdict(list)
    with linked_hosts(folder) as link:
        link.limit(megabits)
        for number in range(1, rounds + 1):
            progress(f"round {number} over the link")
            for name, program in programs.items():
                method, steps = METHODS[name], SKIPPED_STEPS + TIMED_STEPS
                flags = f"{method.recipe} {method.shortcut}"
                run = train(link.mpirun(method.ranks), program, steps, flags)
                seconds[name].append(mean(run["seconds"][SKIPPED_STEPS:]))
    first = median(next(iter(seconds.values())))
    rows = [
        [name, f"{median(own) * 1000:.0f}", f"{first / median(own):.2f}x"]
        for name, own in seconds.items()
    ]
    title = f"A link shaped to {megabits:g} Mbit/s; {rounds} rounds on {describe_machine()}"
    print_table(title, ["Method", "Step (ms)", "Speed"], rows)


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="./dev bench sync", description=__doc__)
    add = parser.add_argument
    add("--methods", nargs="+", choices=METHODS, default=list(METHODS), metavar="NAME")
    add("--only", choices=["losses", "times"], help="run one half")
    add("--steps", type=int, default=300, help="of a run for its loss (default: 300)")
    add("--rounds", type=int, default=3, help="timed runs of each method (default: 3)")
    add("--megabits", type=float, default=100, help="the link's rate (default: 100)")
    options = parser.parse_args(arguments)
    if min(options.steps, options.rounds, options.megabits) <= 0:
        parser.error("--steps, --rounds and --megabits must be above 0")
    # Each namespace would otherwise take all cores for its own ranks.
    os.environ["OMP_NUM_THREADS"] = str(max(len(os.sched_getaffinity(0)) // 2, 1))
    WORK.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=WORK) as folder:
        programs = compile_all(Path(folder), options.methods)
        if options.only != "times":
            measure_losses(programs, options.steps)
        try:
            if options.only != "losses":
                measure_times(Path(folder), programs, options.megabits, options.rounds)
        except (subprocess.CalledProcessError, FileNotFoundError) as error:
            sys.exit(f"bench: no step times: the link needs root and iproute2 ({error})")
