"""Builds Partita's packed programs, times them beside PyTorch, and checks their results."""

import argparse
import shutil
import signal
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from typing import Any

from . import comparing, timing
from .programs import PROFILER, Programs, core_count, read_contents
from .running import Runner

HERE = Path(__file__).resolve().parent
PARTS = ("timing", "cases", "ranks", "sanitizers")
# A compiler that hangs must leave the programs that were built some time to run.
BUILD_SHARE = 0.6
# Small cases spend most of their time starting up, so several share the GPU.
MOST_CASES_AT_ONCE = 4


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python3 -m gpu_check", description=__doc__)
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help=f"in order (default: {' '.join(PARTS)})")
    add("--only", action="append", metavar="GLOB", help="programs to run; repeatable")
    add("-o", dest="output", type=Path, default="gpu-check-results.tar.gz", help="the logs")
    add("--minutes", type=float, help="the time allowed (default: 9, and 120 on the emulator)")
    add("--patience", type=float, help="seconds for a small run (default: 60; emulator: 600)")
    add("-D", dest="settings", action="append", default=[], help="for CMake: NCCL_ROOT=DIR")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"{min(unknown)} is not a part; choose from {', '.join(PARTS)}")
    if not options.output.parent.is_dir() or options.output.is_dir():
        parser.error(f"-o: {options.output} must be a file in a folder that exists")
    return options


def select(
    contents: dict[str, Any], parts: Sequence[str], globs: Sequence[str]
) -> dict[str, list[str]]:
    """The programs of each part."""
    wanted = {
        name: program
        for name, program in contents["programs"].items()
        if any(fnmatch(name, glob) for glob in globs)
    }
    return {part: [name for name in wanted if part in wanted[name]["parts"]] for part in parts}


def prepare(programs: Programs, selected: dict[str, list[str]], settings: Sequence[str]) -> None:
    runner, timed = programs.runner, selected.get("timing", [])
    names = list(dict.fromkeys(name for part in selected.values() for name in part))
    programs.find_gpus()
    programs.try_mpi()
    with runner.check("configure"):
        programs.configure(settings)
    if not runner.passed("configure"):
        return
    with ThreadPoolExecutor() as pool:
        pool.map(partial(timing.warm_up_pytorch, programs), timed)
        profiler = [PROFILER] if timed and not programs.is_emulated else []
        programs.build([*names, *profiler], BUILD_SHARE * runner.seconds_left())


def run_part(programs: Programs, part: str, names: Sequence[str]) -> None:
    if part == "timing":
        timing.time_all(programs, names)
        return
    check: Callable[[Programs, str], None]
    check = comparing.sanitize if part == "sanitizers" else comparing.check_case
    with ThreadPoolExecutor(min(MOST_CASES_AT_ONCE, core_count())) as pool:
        list(pool.map(partial(check, programs), names))


def conclude(programs: Programs) -> int:
    """Repeats what matters, as the end of the output may be all that is kept."""
    runner, failures = programs.runner, programs.runner.failures()
    print()
    for name, figures in runner.figures.items():
        print("emulated, " * programs.is_emulated + timing.summarize(name, figures))
    if failures:
        print("FAILED:", " ".join(failures))
    passed = sum(map(runner.passed, runner.outcomes))
    skipped = len(runner.outcomes) - passed - len(failures)
    print(f"{passed} passed, {len(failures)} failed, {skipped} skipped; logs: {runner.archive}")
    return 1 if failures else 0


def main() -> int:
    options, contents = parse(), read_contents(HERE)
    selected = select(contents, options.parts or PARTS, options.only or ["*"])
    if not any(selected.values()):
        packed = " ".join(contents["programs"])
        print(f"error: no program is selected\nnote: the archive has {packed}", file=sys.stderr)
        return 2
    minutes, patience = (9, 60) if contents["target"] == "cuda" else (120, 600)
    shutil.rmtree(HERE / "logs", ignore_errors=True)
    runner = Runner(HERE / "logs", options.output, 60 * (options.minutes or minutes))
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: runner.stop())

    programs = Programs(HERE, runner, options.patience or patience)
    prepare(programs, selected, options.settings)
    if runner.passed("configure"):
        for part, names in selected.items():
            if runner.seconds_left() > 0:
                run_part(programs, part, names)
            elif names:
                runner.record(part, "FAILED: no time was left; run this part by itself")
    return conclude(programs)


if __name__ == "__main__":
    sys.exit(main())
