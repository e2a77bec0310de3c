"""Puts beside a program all that it needs of the toolchain: its libraries, and Open MPI."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path

from partita.errors import PartitaError
from partita.installation import ACTIVATE

LAUNCHERS = ("mpirun", "prterun", "prte", "prted")
PARTS = ("openmpi", "prte", "pmix")
# These belong to the host: the C library, and the GPU's driver.
HOSTS_OWN = re.compile(r"(ld-linux|lib(c|m|dl|rt|util|pthread|resolv|cuda|nvidia-ml)\.so).*")
# cuDNN loads its parts by name.
LOADED_LATER = {"libcudnn.so": "libcudnn_*.so.?"}
SCRIPT = """#!/bin/sh
# Starts the program with these flags. MPI_FLAGS has any for mpirun, such as --host.
here=$(dirname "$(readlink -f "$0")")
export OPAL_PREFIX="$here" PRTE_PREFIX="$here" PMIX_PREFIX="$here" PATH="$here/bin:$PATH"
export LD_LIBRARY_PATH="$here/lib${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}" HOME="${{HOME:-$here}}"
exec "$here/bin/mpirun" -n {ranks} --allow-run-as-root --bind-to none --map-by :OVERSUBSCRIBE \\
  -x OPAL_PREFIX -x PMIX_PREFIX -x LD_LIBRARY_PATH $MPI_FLAGS "$here/program" "$@"
"""


def libraries_of(files: Iterable[Path]) -> dict[str, Path]:
    """By the names that they are asked for."""
    listed = subprocess.run(["ldd", *files], capture_output=True, text=True, check=False).stdout
    pairs = re.findall(r"^\s*(\S+) => (/.*) \(0x", listed, re.MULTILINE)
    found = {name: Path(path) for name, path in pairs if not HOSTS_OWN.fullmatch(Path(name).name)}
    for name, path in list(found.items()):
        for start, glob in LOADED_LATER.items():
            found |= {part.name: part for part in path.parent.glob(glob) if name.startswith(start)}
    return found


def bundle(folder: Path, ranks: int) -> None:
    search = os.pathsep.join([f"{os.environ.get('PARTITA_TOOLCHAIN')}/bin", *os.get_exec_path()])
    if (mpirun := shutil.which("mpirun", path=search)) is None:
        raise PartitaError("mpirun is not on the PATH", ACTIVATE)
    prefix = Path(mpirun).resolve().parents[1]
    programs = [prefix / "bin" / name for name in LAUNCHERS]
    plugins = [plugin for part in PARTS for plugin in (prefix / "lib" / part).glob("*.so")]
    help_files = [path for part in PARTS for path in (prefix / "share" / part).rglob("*.txt")]
    copies = {path.relative_to(prefix): path for path in (*programs, *plugins, *help_files)}
    needed = libraries_of(
        [*folder.glob("program"), *folder.glob("program.server"), *programs, *plugins]
    )
    copies |= {Path("lib", name): path for name, path in needed.items()}
    for name, source in copies.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).unlink(missing_ok=True)
        shutil.copy(source, folder / name)
    (folder / "run").write_text(SCRIPT.format(ranks=ranks))
    (folder / "run").chmod(0o755)
