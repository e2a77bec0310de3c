"""Whose training steps are measured."""

import sys
from dataclasses import dataclass
from pathlib import Path

from bench.measuring import compile_seconds, progress
from bench.turns import Contestant
from bench.workloads import DECAY, RATE, Task, Workload
from devtools.local_ranks import MPIRUN

# In place of a strategy: pin nothing, and let the planner choose.
PLANNED = "auto"


@dataclass(frozen=True)
class Peer:
    title: str
    ranks: int
    module: str
    features: tuple[str, ...] = ()
    # The only kind of model that it has, if it does not have all.
    family: str | None = None

    def runs(self, workload: Workload) -> bool:
        return self.family in (None, workload.family)

    def computes_same(self, workload: Workload) -> bool:
        """On a CPU, PyTorch has no BatchNorm across ranks."""
        return self.ranks == 1 or workload.task is not Task.IMAGE_CLASS

    def enter(self, workload: Workload, cache: Path) -> Contestant:
        rank = [sys.executable, "-m", self.module, workload.name, *self.features]
        variables = {"TORCHINDUCTOR_CACHE_DIR": str(cache)}
        # torch.compile always keeps its precompiled headers among the temporary files.
        command = [*MPIRUN, "-n", self.ranks, "-x", f"TMPDIR={cache}", *rank]
        return Contestant(self.title, command, variables=variables)


PYTORCH = "bench.pytorch_rank"
# A new peer is one more entry.
PEERS = {
    "eager": Peer("PyTorch eager", 1, PYTORCH),
    "compiled": Peer("PyTorch compiled", 1, PYTORCH, ("compiled",)),
    "ddp": Peer("PyTorch DDP", 2, PYTORCH, ("ddp",)),
    "ddp-compiled": Peer("PyTorch DDP compiled", 2, PYTORCH, ("ddp", "compiled")),
    "fsdp2": Peer("PyTorch FSDP2", 2, PYTORCH, ("fsdp2",)),
    "jax": Peer("JAX", 1, "bench.jax_rank", family="gpt2"),
}


def training_command(workload: Workload, program: Path, ranks: int) -> list[object]:
    recipe = ["--data", workload.data, "--no-shuffle", "--lr", RATE, "--weight-decay", DECAY]
    return [*MPIRUN, "-n", ranks, program, *recipe, "--steps", 10**9, "--save-every", 0]


def partita(name: str, workload: Workload, program: Path, ranks: int, *flags: object) -> Contestant:
    """Each rank has one thread."""
    progress(f"compiling {workload.name} for {name}")
    seconds = compile_seconds(workload, workload.batch, program, "--ranks", ranks, *flags)
    command = training_command(workload, program, ranks)
    return Contestant(name, command, seconds, {"OMP_NUM_THREADS": "1"})
