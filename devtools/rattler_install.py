"""Installs a conda environment with py-rattler, for machines that have no conda of any kind.

Usage: python -m devtools.rattler_install CHANNEL PREFIX PACKAGE...
"""

from __future__ import annotations

import asyncio
import os
import sys
from pathlib import Path

import rattler


async def install(channel: str, prefix: Path, packages: list[str]) -> None:
    installed = [rattler.PrefixRecord.from_path(path) for path in prefix.glob("conda-meta/*.json")]
    records = await rattler.solve(
        [channel],
        # Strictly read, a form that conda takes, such as jaxlib=*=*cpu*, would be refused.
        [rattler.MatchSpec(package, strict=False) for package in packages],
        locked_packages=installed,
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, show_progress=sys.stderr.isatty())


if __name__ == "__main__":
    asyncio.run(install(sys.argv[1], Path(sys.argv[2]), sys.argv[3:]))
    # Rattler's threads can abort an interpreter that is shutting down, so skip the shutdown.
    os._exit(0)
