"""Packs a check of the CUDA target for a machine with a GPU, and rehearses it without one."""

import argparse
import logging
import shutil
import sys
import tempfile
import warnings
from fnmatch import fnmatch
from pathlib import Path

from bench.gpu_check.cases import CASES, EMULATED_CASES, EMULATED_TIMED, TIMED
from devtools.workspace import BUILD, DevError, announce

# Where an upload may have 64 MiB, this leaves room for the repository.
MOST_BYTES = 50_000_000
TARGETS = {"cuda": (TIMED, CASES), "cuda-emulated": (EMULATED_TIMED, EMULATED_CASES)}


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev gpu-check", description=__doc__)
    add = parser.add_argument
    add("-o", dest="output", type=Path, default=BUILD / "gpu-check.tar.gz", help="the archive")
    add("--device", default="H100-80GB", help="the GPU to compile for (default: %(default)s)")
    add("--target", choices=TARGETS, default="cuda", help="cuda-emulated tries the check itself")
    add("--only", action="append", metavar="GLOB", help="programs to pack; repeatable")
    add("--rehearse", action="store_true", help="then build and start them as a bare image would")
    options = parser.parse_args()
    if not options.output.parent.is_dir() or options.output.is_dir():
        parser.error(f"-o: {options.output} must be a file in a folder that exists")
    if options.rehearse and options.target != "cuda":
        parser.error("--rehearse is for --target cuda; an emulated check runs as it is")
    names = [name for table in TARGETS[options.target] for name in table]
    globs = options.only or ["*"]
    for glob in globs:
        if not any(fnmatch(name, glob) for name in names):
            parser.error(f"--only: {glob} matches none of {', '.join(names)}")
    options.names = [name for name in names if any(fnmatch(name, glob) for glob in globs)]
    return options


def pack(options: argparse.Namespace, scratch: Path) -> list[str]:
    """Returns the programs that could not be packed, which cost the others nothing."""
    # These are slow to import, and --help needs neither.
    import transformers

    from bench.gpu_check.packing import Packer

    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    transformers.logging.disable_progress_bar()
    packer = Packer(scratch / "gpu_check", scratch, options.target, options.device)
    timed, cases = TARGETS[options.target]
    for name in options.names:
        announce(f"packing {name}")
        try:
            if name in timed:
                packer.add_timed(name, timed[name])
            else:
                packer.add_case(name, cases[name])
        except DevError as error:
            print(error, file=sys.stderr)
    if not packer.programs:
        raise DevError("no program could be packed")
    packer.finish()
    archive = Path(shutil.make_archive(str(scratch / "packed"), "gztar", scratch, "gpu_check"))
    if (size := archive.stat().st_size) > MOST_BYTES:
        raise DevError(f"the archive has {size:,} bytes, and may have {MOST_BYTES:,}; use --only")
    shutil.move(archive, options.output)
    print(f"wrote {options.output}, {size / 1e6:.0f} MB. On a machine with a GPU:")
    print(f"  tar xf {options.output.name} && python3 -m gpu_check", flush=True)
    return [name for name in options.names if name not in packer.programs]


def main() -> int:
    options = parse()
    try:
        with tempfile.TemporaryDirectory() as scratch:
            missing = pack(options, Path(scratch))
        if options.rehearse:
            from bench.gpu_check.rehearsing import rehearse

            with tempfile.TemporaryDirectory() as scratch:
                rehearse(options.output, Path(scratch))
            print("The rehearsal passed: every program built, started, and found no GPU.")
        if missing:
            raise DevError(f"the archive lacks {', '.join(missing)}")
    except DevError as error:
        announce(f"error: {error}")
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
