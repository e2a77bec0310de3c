"""Builds the packed programs with what the machine has, and starts them."""

import json
import os
import shutil
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from .running import Failure, Runner, gist, read_clipped

PROFILER = "kernel-times"
MPI_VARIABLES = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    # Open MPI need not look for a network.
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,sm",
    "OMPI_MCA_mpi_yield_when_idle": "1",
}
NCCL_VARIABLES = {"NCCL_DEBUG": "WARN", "NCCL_SOCKET_IFNAME": "lo"}
MPI_PROBE = """import ctypes, sys
mpi = ctypes.CDLL(sys.argv[1], ctypes.RTLD_GLOBAL)
sys.exit(mpi.MPI_Init(None, None) or mpi.MPI_Finalize())"""


def core_count() -> int:
    return len(os.sched_getaffinity(0))


def read_contents(folder: Path) -> Any:
    return json.loads((folder / "contents.json").read_text())


def read_metrics(out: Path) -> list[dict[str, Any]]:
    """The steps that a run has finished so far."""
    path = out / "metrics.jsonl"
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [json.loads(line) for line in lines]


class Programs:
    def __init__(self, folder: Path, runner: Runner, patience: float) -> None:
        """A run of a small case counts as hung after `patience` seconds."""
        self.folder, self.runner, self.patience = folder, runner, patience
        self.contents = read_contents(folder)
        self.is_emulated: bool = self.contents["target"] != "cuda"
        # Another archive's objects may be newer than these sources, and must not pass for theirs.
        self.build_folder = folder / f"build-{self.contents['id']}"
        self.scratch = folder / "scratch"
        self.capabilities: list[int] = []
        self.built: set[str] = set()
        shutil.rmtree(self.scratch, ignore_errors=True)
        self.scratch.mkdir()

    def find_gpus(self) -> None:
        if self.is_emulated:
            return
        with self.runner.check("gpus") as remarks:
            query = ["--query-gpu=compute_cap,name,driver_version", "--format=csv,noheader"]
            gpus = self.runner.run("gpus", ["nvidia-smi", *query], 30).splitlines()
            self.capabilities = [int(gpu.split(",")[0].replace(".", "")) for gpu in gpus]
            remarks += [*gpus, f"packed for {self.contents['device']}"]

    def try_mpi(self) -> None:
        """Every program that links MPI starts it, so a broken one would fail them all."""
        with self.runner.check("mpi"):
            probe = [sys.executable, "-c", MPI_PROBE, self.folder / "mpi/lib/libmpi.so.40"]
            self.runner.run("mpi.alone", probe, 20, MPI_VARIABLES)
            self.runner.run("mpi", [*self.mpirun(2), *probe], 20, MPI_VARIABLES)

    def configure(self, settings: Sequence[str]) -> None:
        own = {
            "PARTITA_TARGETS": self.contents["target"],
            "PARTITA_WHEELS_PYTHON": sys.executable,
            "PARTITA_USE_MPI": self.runner.passed("mpi"),
            "MPI_CXX_COMPILER": self.folder / "mpi/bin/mpicxx",
        }
        if self.capabilities:
            own["PARTITA_CUDA_ARCHITECTURES"] = ";".join(map(str, sorted({*self.capabilities})))
        command = ["cmake", "-S", self.folder, "-B", self.build_folder, "-G", "Ninja"]
        command += [f"-D{name}={value}" for name, value in own.items()]
        self.runner.run("configure", [*command, *(f"-D{each}" for each in settings)], 120)

    def build(self, names: Sequence[str], seconds: float) -> None:
        """Ninja goes on after an error, and whatever it has linked in time is used."""
        for name in names:
            (self.build_folder / name).unlink(missing_ok=True)
        with self.runner.check("build"):
            command = ["ninja", "-C", self.build_folder, "-k", 0, "-j", core_count(), *names]
            self.runner.run("build", command, seconds)
        self.built = {name for name in names if os.access(self.build_folder / name, os.X_OK)}

    def path_of(self, name: str) -> Path:
        if name not in self.built:
            log = self.runner.logs / "build.log"
            lines = read_clipped(log).decode(errors="replace").splitlines() if log.exists() else []
            own = "\n".join(line for line in lines if f"programs/{name}/" in line)
            raise Failure(f"{name} was not built" + (f": {gist(own)}" if "error" in own else ""))
        return self.build_folder / name

    def mpirun(self, ranks: int) -> list[object]:
        placement = ["--map-by", ":OVERSUBSCRIBE", "--bind-to", "none"]
        return [self.folder / "mpi/bin/mpirun", *placement, "-n", ranks]

    def launch(
        self,
        check: str,
        name: str,
        flags: Sequence[object],
        *,
        wrapper: Sequence[object] = (),
        variables: Mapping[str, str] | None = None,
        patience: float = 1,
        until: Callable[[], bool] = lambda: False,
    ) -> str:
        """Returns what the program printed. `patience` multiplies the usual."""
        command, seconds = [*wrapper, self.path_of(name), *flags], patience * self.patience
        ranks = self.contents["programs"][name]["ranks"]
        if ranks > 1:
            if not self.runner.passed("mpi"):
                raise Failure("MPI does not work here")
            # The program's own timeout comes first, as it can name the transfer that is stuck.
            command = [*self.mpirun(ranks), *command, "--timeout", seconds / 3]
            if not self.is_emulated and len(self.capabilities) < ranks:
                command.append("--share-gpus")
        variables = {**MPI_VARIABLES, **NCCL_VARIABLES, **(variables or {})}
        return self.runner.run(check, command, seconds, variables, until)

    def training_flags(self, check: str, name: str) -> list[object]:
        """The run's results go to `scratch / check`."""
        files = ["--data", self.folder / "programs" / name / "data.safetensors"]
        return [*files, "--out", self.scratch / check, *self.contents["programs"][name]["flags"]]
