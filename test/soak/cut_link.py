"""Trains across two network namespaces over TCP, and then cuts their link in the middle of a run.

    ./dev run python test/soak/cut_link.py

It needs root and iproute2. It makes the namespaces and the link itself, and removes them again;
they reach no other network.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import trials

from bench.link import Link, linked_hosts
from devtools.local_ranks import MPIRUN

TIMEOUT_SECONDS = 5


def training(out: str, steps: int) -> list[str]:
    flags = f"--data data --out {out} --steps {steps} --save-every 20 --timeout {TIMEOUT_SECONDS}"
    return ["./train", *flags.split()]


def across(link: Link, folder: Path, steps: int) -> subprocess.Popen[bytes]:
    return trials.start(folder, [*link.mpirun(2), *training("across", steps)])


def require(holds: bool, folder: Path, what: str) -> None:
    if not holds:
        sys.exit(f"FAILED: expected {what}\n{(folder / 'errors').read_text()}")


def check(link: Link, folder: Path) -> None:
    job = across(link, folder, 10**9)
    trials.wait_until(job, lambda: trials.steps_logged(folder / "across") >= 100)
    link.set_up(False)
    cut = time.monotonic()
    trials.wait_until(job, lambda: not trials.ranks_of(folder))
    print(f"Both ranks had ended {time.monotonic() - cut:.1f} s after the cut.")
    status = job.wait(trials.PATIENCE_SECONDS)
    seconds = time.monotonic() - cut
    errors = [line for line in (folder / "errors").read_text().splitlines() if "error:" in line]
    require(status != 0 and "rank 1 has not answered" in "".join(errors), folder, "a named rank")
    print(f"After {seconds:.1f} s mpirun had ended, with status {status}:", *errors, sep="\n")

    link.set_up(True)
    steps = trials.steps_logged(folder / "across") + 50
    require(across(link, folder, steps).wait(trials.PATIENCE_SECONDS) == 0, folder, "a resume")
    local = trials.start(folder, [*MPIRUN, "-n", "2", *training("local", steps)])
    require(local.wait(trials.PATIENCE_SECONDS) == 0, folder, "a run on one machine")
    same = trials.results_of(folder / "across") == trials.results_of(folder / "local")
    require(same, folder, "the same results as on one machine")
    print(f"With the link back it resumed, and its {steps} steps equal those on one machine.")


def main() -> None:
    with tempfile.TemporaryDirectory() as name, linked_hosts(Path(name)) as link:
        trials.prepare(Path(name), "dp=2")
        check(link, Path(name))


if __name__ == "__main__":
    main()
