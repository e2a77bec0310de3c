"""Kills ranks at random moments, and checks that the run ends as an unbroken one does.

    ./dev run python test/soak/kills.py

It also checks that the ranks' resident memory is flat over 10,000 steps.
"""

import argparse
import os
import random
import signal
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import trials
from trials import ranks_of, steps_logged, wait_until

from devtools.local_ranks import MPIRUN

RANKS, STRATEGY = 2, "dp=2,zero=1"
RECIPE = (
    "--data data --lr 0.01 --clip 1 --eval-data held-out --eval-every 7 --keep-best "
    "--lr-schedule plateau --plateau-factor 0.9"
)
MEMORY_STEPS, SETTLING_STEPS = 10_000, 1000
TOLERABLE_GROWTH_KIB = 256


def command(out: str, steps: int, save_every: int = 3) -> list[str]:
    length = f"--out {out} --steps {steps} --save-every {save_every}"
    return [*MPIRUN, "-n", str(RANKS), "./train", *RECIPE.split(), *length.split()]


def kill_once(folder: Path, chance: random.Random) -> None:
    """Most kills fall among steps, evaluations and saves, and the others in the start."""
    job = trials.start(folder, command("broken", 10**9))
    wait_until(job, lambda: len(ranks_of(folder)) == RANKS)
    victim = chance.choice(ranks_of(folder))
    if chance.random() < 0.8:
        reached = steps_logged(folder / "broken")
        wait_until(job, lambda: steps_logged(folder / "broken") > reached)
        time.sleep(chance.uniform(0, 0.05))
    else:
        time.sleep(chance.uniform(0, 0.3))
    os.kill(victim, signal.SIGKILL)
    # Within this time mpirun has stopped the other rank, which is left to do its worst.
    job.wait(trials.PATIENCE_SECONDS)
    if "damaged" in (errors := (folder / "errors").read_text()):
        sys.exit(f"FAILED: a kill has damaged a checkpoint\n{errors}")


def check_kills(folder: Path, kills: int, seed: int) -> None:
    chance = random.Random(seed)
    for _ in range(kills):
        kill_once(folder, chance)
    steps = steps_logged(folder / "broken") + 20
    for out in ("broken", "unbroken"):
        if trials.start(folder, command(out, steps)).wait() != 0:
            sys.exit(f"FAILED: {(folder / 'errors').read_text()}")
    broken, unbroken = (trials.results_of(folder / out) for out in ("broken", "unbroken"))
    if different := [key for key in broken | unbroken if broken.get(key) != unbroken.get(key)]:
        sys.exit(f"FAILED: the two runs differ in {different}")
    print(
        f"After {kills} kills, {steps} steps and {len(broken) - 1} files equal an unbroken run's."
    )


def resident_kib(process: int) -> int:
    pages = int(Path(f"/proc/{process}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") // 1024


def check_memory(folder: Path) -> None:
    job = trials.start(folder, command("long", 10**9, save_every=100))
    sizes = []
    try:
        for step in range(SETTLING_STEPS, SETTLING_STEPS + MEMORY_STEPS + 1, 1000):
            wait_until(job, lambda step=step: steps_logged(folder / "long") >= step)
            sizes.append([resident_kib(rank) for rank in ranks_of(folder)])
    finally:
        with suppress(OSError):
            job.send_signal(signal.SIGUSR1)
        job.wait(trials.PATIENCE_SECONDS)
    print(f"Over {MEMORY_STEPS} steps the ranks went from {sizes[0]} to {sizes[-1]} KiB resident.")
    if max(map(int.__sub__, sizes[-1], sizes[0])) > TOLERABLE_GROWTH_KIB:
        sys.exit(f"FAILED: resident memory grows: {sizes}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--kills", type=int, default=100, help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=0, help="default: %(default)s")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        trials.prepare(Path(name), STRATEGY)
        check_kills(Path(name), options.kills, options.seed)
        check_memory(Path(name))


if __name__ == "__main__":
    main()
