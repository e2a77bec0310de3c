"""Runs a command for its time, and prints results."""

import argparse
import os
import platform
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from bench.workloads import Workload
from devtools import local_ranks
from devtools.local_ranks import MPIRUN
from devtools.workspace import core_count

# No compile may be answered from a cache.
VARIABLES = local_ranks.VARIABLES | {"CCACHE_DISABLE": "1"}


def parser_for(name: str, description: str | None) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(
        prog=f"./dev bench {name}".strip(),
        description=description,
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )


def output_of(*command: object) -> str:
    """Gives all that the command prints, and exits if it fails."""
    words = [str(word) for word in command]
    result = subprocess.run(
        words,
        env=os.environ | VARIABLES,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        check=False,
    )
    if result.returncode != 0:
        sys.exit(f"{result.stdout}\nbench: exit status {result.returncode}: {shlex.join(words)}")
    return result.stdout


def measure(*command: object) -> float:
    """Gives the seconds that the command takes."""
    start = time.perf_counter()
    output_of(*command)
    return time.perf_counter() - start


def run_alone(*command: object) -> tuple[str, int]:
    """Gives what a command prints, and the largest resident size of any of its processes."""
    with tempfile.TemporaryFile("w+") as said:
        words, variables = list(map(str, command)), os.environ | VARIABLES
        child = subprocess.Popen(words, env=variables, stdout=said, stderr=said)
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
        said.seek(0)
        if child.returncode != 0:
            sys.exit(said.read())
        return said.read(), usage.ru_maxrss * 1024


def progress(message: str) -> None:
    print(f"bench: {message}", file=sys.stderr, flush=True)


def export(workload: Workload) -> None:
    """Writes the workload's files, unless they were written from the same definition."""
    record = workload.folder / "definition.txt"
    definition = repr(workload) + Path(__file__).with_name("models.py").read_text()
    if record.exists() and record.read_text() == definition:
        return
    progress(f"exporting {workload.name}")
    workload.folder.mkdir(parents=True, exist_ok=True)
    measure(sys.executable, "-m", "bench.models", workload.name)
    record.write_text(definition)


def compile_seconds(workload: Workload, batch: int, output: Path, *flags: object) -> float:
    job = ["--loss", workload.loss, "--batch", batch, *workload.size_flags]
    return measure("partita", "compile", workload.model, *job, *flags, "-o", output)


def keep_to_cores(count: int) -> None:
    """Also holds for every process that is started later."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:count])


def calibrate(ranks: int, cluster: Path) -> None:
    measure(*MPIRUN, "-n", ranks, "partita", "calibrate", "-o", cluster)


def describe_machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return f"{next(names, platform.machine())}, {core_count()} cores"


def print_table(title: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """In Markdown, ready for the documentation."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    print(f"\n{title}\n")
    for row in (header, ["-" * width for width in widths], *rows):
        print("|", " | ".join(map(str.ljust, row, widths)), "|", flush=True)
