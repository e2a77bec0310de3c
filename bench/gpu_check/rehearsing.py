"""Runs a packed check as a bare image would, up to each program's first look for a GPU."""

import json
import re
import shutil
import subprocess
import tarfile
from pathlib import Path

from bench.gpu_check.payload.programs import PROFILER, read_contents
from devtools.environments import Environment
from devtools.workspace import DevError, announce, require

BARE = Environment("bare", Path(__file__).with_name("environment-bare.yml"))
# The compiler alone, and apart from it the libraries that PyTorch 2.11 brings.
WHEELS = {
    "toolkit": ["cuda-toolkit[cccl,crt,cudart,nvcc,nvvm]==13.0.2"],
    "libraries": [
        "cuda-toolkit[cublas,cudart,cupti,nvrtc,nvtx]==13.0.2",
        "nvidia-cudnn-cu13==9.19.0.56",
        "nvidia-nccl-cu13==2.28.9",
        "numpy",
        "safetensors",
    ],
}


def install_wheels(name: str) -> Path:
    """Returns a virtual environment that has them."""
    prefix = BARE.ensure()
    venv = prefix / "venvs" / name
    if not (venv / "bin/pip").exists():
        announce(f"installing {' '.join(WHEELS[name])} into {venv}")
        require([prefix / "bin/python", "-m", "venv", venv])
    require([venv / "bin/pip", "--disable-pip-version-check", "install", "--quiet", *WHEELS[name]])
    return venv


def find_faults(folder: Path, outcomes: dict[str, str], variables: dict[str, str]) -> list[str]:
    steps = ("mpi", "configure", "build")
    faults = [f"{step}: {outcomes.get(step)}" for step in steps if outcomes.get(step) != "ok"]
    contents = read_contents(folder)
    for name, program in contents["programs"].items():
        outcome = outcomes.get(f"{name}.partita" if "timing" in program["parts"] else name, "")
        if "no GPU" not in outcome:
            faults.append(f"{name} did not get as far as looking for a GPU: {outcome}")
    for name in (*contents["programs"], PROFILER):
        if (path := folder / f"build-{contents['id']}" / name).exists():
            ldd = [str(shutil.which("ldd")), str(path)]
            listing = subprocess.check_output(ldd, env=variables, text=True)
            for library, place in re.findall(r"(lib(?:cu|nccl|mpi)\S+) => (.*)", listing):
                if not place.startswith((str(BARE.prefix), str(folder))):
                    faults.append(f"{name} takes {library} from {place}")
    return faults


def rehearse(archive: Path, scratch: Path) -> None:
    """Raises unless every program builds, loads only the image's libraries, and starts."""
    nvcc = next(install_wheels("toolkit").glob("lib/*/site-packages/nvidia/cu13/bin"))
    python = install_wheels("libraries") / "bin/python"
    path = f"{python.parent}:{nvcc}:{BARE.prefix / 'bin'}"
    # A machine that does have a GPU is to end in the same way.
    variables = {"PATH": path, "HOME": str(scratch), "CUDA_VISIBLE_DEVICES": ""}
    shutil.unpack_archive(archive, scratch, filter="data")
    results = archive.with_name("gpu-check-rehearsal.tar.gz").absolute()
    command = [str(python), "-m", "gpu_check", "-o", str(results), "--minutes", "120"]
    command += ["-DPARTITA_CUDA_ARCHITECTURES=90", "-DCMAKE_FIND_USE_CMAKE_SYSTEM_PATH=OFF"]
    results.unlink(missing_ok=True)
    subprocess.run(command, cwd=scratch, env=variables, check=False)
    if not results.exists():
        raise DevError("the check wrote no results")
    with tarfile.open(results) as logs:
        logs.extract("results/report.json", scratch, filter="data")
    outcomes = json.loads((scratch / "results/report.json").read_text())["outcomes"]
    if faults := find_faults(scratch / "gpu_check", outcomes, variables):
        raise DevError("\n  ".join([f"the rehearsal failed; its logs are in {results}", *faults]))
