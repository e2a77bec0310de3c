"""Turns a record of every kernel that ran into the time that each takes in one step."""

from collections import Counter
from dataclasses import dataclass

from .running import Failure


@dataclass(frozen=True)
class KernelTime:
    name: str
    launches: float
    seconds: float


def per_step(record: str) -> list[KernelTime]:
    """Each line has a kernel's start and duration in nanoseconds, and its name. Slowest first."""
    # The writer may have been killed within its last line.
    rows = (line.split("\t") for line in record.split("\n")[:-1])
    launches = sorted((int(start), int(duration), name) for start, duration, name in rows)
    warm = launches[len(launches) // 2 :]
    names = [name for _, _, name in warm]
    # Some kernel, such as the loss, runs once in a step, so the rarest marks off whole steps.
    repeated = [name for name, count in Counter(names).most_common() if count > 1]
    if not repeated:
        raise Failure(f"the {len(launches)} recorded kernels do not cover two steps")
    marks = [place for place, name in enumerate(names) if name == repeated[-1]]
    steps, counts = len(marks) - 1, Counter(names[marks[0] : marks[-1]])
    totals: Counter[str] = Counter()
    for _, duration, name in warm[marks[0] : marks[-1]]:
        totals[name] += duration
    return [
        KernelTime(name, counts[name] / steps, total / steps / 1e9)
        for name, total in totals.most_common()
    ]


def tabulate(kernels: list[KernelTime]) -> str:
    total = sum(kernel.seconds for kernel in kernels)
    rows = (
        f"{1e3 * k.seconds:9.3f} {k.seconds / total:6.1%} {k.launches:9g}  {k.name:.300}"
        for k in kernels
    )
    return "\n".join(["ms a step  share  launches  kernel", *rows, ""])
