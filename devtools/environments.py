"""Creates the conda environments on demand, and gives the variables that activate them."""

from __future__ import annotations

import contextlib
import fcntl
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from devtools.workspace import BUILD, CACHE, ROOT, DevError, announce, require

CHANNEL = "conda-forge"
CUDNN_FRONTEND = "nvidia-cudnn-frontend==1.18.0"
PEERS = ("trl==1.21.0", "peft==0.22.0", "bitsandbytes==0.49.2", "sentence-transformers==6.3.0")
# Only these come from the reference environment: its libraries and compilers must not shadow the
# toolchain's.
REFERENCE_PROGRAMS = ("python", "python3", "pytest", "ruff", "mypy", "cuobjdump", "nvdisasm")


class Environment:
    """The packages of one environment file, at a path that never changes.

    Builds and compiled programs hold that path, so a changed file updates it in place.
    """

    def __init__(self, name: str, file: Path) -> None:
        self.name = name
        self.file = file
        self.prefix = CACHE / name
        self.record = self.prefix / "partita-packages.txt"

    def packages(self) -> list[str]:
        """Reads the flat list under `dependencies:`, as a bare Python has no YAML parser."""
        lines = self.file.read_text().partition("\ndependencies:")[2].splitlines()
        items = (line.partition("#")[0].strip() for line in lines)
        return [item[2:].strip() for item in items if item.startswith("- ")]

    def is_current(self) -> bool:
        installed = self.record.read_text().splitlines() if self.record.exists() else []
        return set(self.packages()) <= set(installed)

    def ensure(self) -> Path:
        """Returns the prefix, after installing whatever it lacks."""
        if self.is_current():
            return self.prefix
        CACHE.mkdir(parents=True, exist_ok=True)
        with (CACHE / f"{self.name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not self.is_current():
                announce(f"installing {self.file.name} into {self.prefix}")
                packages = self.packages()
                install(self.prefix, packages)
                self.record.write_text("\n".join(packages) + "\n")
        return self.prefix


TOOLCHAIN = Environment("toolchain", ROOT / "environment.yml")
REFERENCE = Environment("reference", ROOT / "environment-reference.yml")
LLAMA_CPP = Environment("llama-cpp", ROOT / "environment-llama-cpp.yml")


def install(prefix: Path, packages: list[str]) -> None:
    installer = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
    if installer is None:
        install_with_rattler(prefix, packages)
        return
    exists = (prefix / "conda-meta").is_dir()
    if not exists:
        # What an interrupted first attempt left would make the installer refuse the folder.
        shutil.rmtree(prefix, ignore_errors=True)
    options = ["--yes", "--quiet", "--override-channels", "--channel", CHANNEL]
    require([installer, "install" if exists else "create", *options, "--prefix", prefix, *packages])


def install_with_rattler(prefix: Path, packages: list[str]) -> None:
    library = CACHE / f"rattler-{sys.implementation.cache_tag}"
    if not (library / "rattler").is_dir():
        require([python_with_pip(), "-m", "pip", "install", "-q", "-t", library, "py-rattler"])
    require(
        [sys.executable, "-m", "devtools.rattler_install", CHANNEL, prefix, *packages],
        {**os.environ, "PYTHONPATH": str(library)},
    )


def python_with_pip() -> Path:
    def succeeds(*arguments: str) -> bool:
        finished = subprocess.run([sys.executable, *arguments], capture_output=True, check=False)
        return finished.returncode == 0

    if succeeds("-m", "pip", "--version"):
        return Path(sys.executable)
    if succeeds("-m", "venv", str(CACHE / "pip")):
        return CACHE / "pip/bin/python"
    raise DevError("found none of micromamba, mamba, conda and pip; install any one of them")


def cudnn_frontend() -> Path:
    """The prefix of the headers of cuDNN's frontend, which conda-forge lacks."""
    prefix = CACHE / CUDNN_FRONTEND.replace("==", "-")
    if not prefix.is_dir():
        announce(f"installing {CUDNN_FRONTEND} into {prefix}")
        pip = [TOOLCHAIN.ensure() / "bin/python", "-m", "pip", "--disable-pip-version-check"]
        options = ["--quiet", "--no-deps", "--root-user-action=ignore"]
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            draft = Path(folder, "prefix")
            require([*pip, "install", *options, "--target", draft, CUDNN_FRONTEND])
            # Another clone may have been faster.
            with contextlib.suppress(OSError):
                draft.rename(prefix)
    return prefix


def peers_python() -> Path:
    """The reference environment's Python with the peers on top that conda-forge lacks for CPUs."""
    prefix, wanted = CACHE / "peers", "\n".join(PEERS) + "\n"
    python, record = prefix / "bin/python", prefix / "partita-packages.txt"
    if not record.exists() or record.read_text() != wanted:
        announce(f"installing {' '.join(PEERS)} into {prefix}")
        require([REFERENCE.ensure() / "bin/python", "-m", "venv", "--system-site-packages", prefix])
        require([python, "-m", "pip", "--disable-pip-version-check", "install", "--quiet", *PEERS])
        record.write_text(wanted)
    return python


def prepend(variables: dict[str, str], name: str, *folders: Path) -> None:
    variables[name] = os.pathsep.join(filter(None, [*map(str, folders), variables.get(name)]))


def toolchain_variables() -> dict[str, str]:
    """The caller's variables, with the toolchain active and the built tools on PATH."""
    prefix = TOOLCHAIN.ensure()
    variables = {
        "CCACHE_DIR": str(CACHE / "ccache"),
        # Together these let a clone in another folder hit the cache.
        "CCACHE_BASEDIR": str(ROOT),
        "CCACHE_NOHASHDIR": "1",
        "CCACHE_SLOPPINESS": "time_macros,include_file_mtime,include_file_ctime",
        **os.environ,
        "CONDA_PREFIX": str(prefix),
    }
    prepend(variables, "PATH", BUILD / "bin", prefix / "bin")
    prepend(variables, "CMAKE_PREFIX_PATH", prefix, cudnn_frontend())
    return variables


def all_variables() -> dict[str, str]:
    """The toolchain's variables, but with the reference environment's Python and our packages."""
    variables = toolchain_variables()
    prefix = REFERENCE.ensure()
    links = prefix / "partita-bin"
    links.mkdir(exist_ok=True)
    for program in REFERENCE_PROGRAMS:
        with contextlib.suppress(FileExistsError):
            (links / program).symlink_to(prefix / "bin" / program)
    prepend(variables, "PATH", links)
    prepend(variables, "PYTHONPATH", ROOT / "python", ROOT)
    return variables
