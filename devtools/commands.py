"""The command line of `./dev`."""

from __future__ import annotations

import os
import signal
import sys
from collections.abc import Callable

from devtools.building import build
from devtools.documenting import document
from devtools.environments import all_variables
from devtools.linting import lint
from devtools.testing import run_tests
from devtools.workspace import BUILD, CACHE, ROOT, DevError, announce, call

USAGE = f"""\
usage: ./dev COMMAND

  demo                     build, then plan, compile and train a small GPT on two ranks
  test                     build, then run every test
  build [TARGET...]        build into build/
  lint [--fix] [PATH...]   check formatting, clang-tidy, ruff and mypy; --fix formats
  docs [--check]           build, then write the manual's generated pages again
  bench [ARGUMENT...]      build, then measure; see ./dev bench --help
  gpu-check [ARGUMENT...]  build, then pack a check for a machine with a GPU, or rehearse it
  run COMMAND...           run COMMAND here, with the toolchain, build/bin and PyTorch's
                           python on PATH; builds nothing

Each installs what it needs into {CACHE} (set PARTITA_CACHE to move it)."""


class UsageError(DevError):
    """The command line is wrong."""


def build_command(targets: list[str]) -> int:
    build(targets)
    return 0


def test_command(arguments: list[str]) -> int:
    if arguments:
        raise UsageError("test takes no arguments; select tests with ./dev run pytest or ctest")
    build()
    return 0 if run_tests() else 1


def demo_command(arguments: list[str]) -> int:
    build()
    demo = ["python", ROOT / "examples/demo/demo.py", "--work", BUILD / "demo"]
    return call([*demo, *arguments], all_variables())


def bench_command(arguments: list[str]) -> int:
    if "--help" not in arguments:
        build()
    return call(["python", "-m", "bench", *arguments], all_variables())


def gpu_check_command(arguments: list[str]) -> int:
    if "--help" not in arguments:
        build(["partita"])
    return call(["python", "-m", "bench.gpu_check", *arguments], all_variables())


def run_command(command: list[str]) -> int:
    if not command:
        raise UsageError("run needs a command, as in: ./dev run partita --help")
    variables = all_variables()
    # Python ignores these, and the command would inherit that.
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored, signal.SIG_DFL)
    try:
        os.execvpe(command[0], command, variables)
    except FileNotFoundError:
        announce(f"{command[0]}: command not found; Partita's own tools need ./dev build first")
        return 127
    except OSError as error:
        announce(f"{command[0]}: {error.strerror}")
        return 126


COMMANDS: dict[str, Callable[[list[str]], int]] = {
    "bench": bench_command,
    "build": build_command,
    "demo": demo_command,
    "docs": document,
    "gpu-check": gpu_check_command,
    "lint": lint,
    "run": run_command,
    "test": test_command,
}


def main(arguments: list[str]) -> int:
    if arguments[:1] in (["-h"], ["--help"], ["help"]):
        print(USAGE)
        return 0
    if not arguments or arguments[0] not in COMMANDS:
        print(USAGE, file=sys.stderr)
        return 2
    try:
        return COMMANDS[arguments[0]](arguments[1:])
    except DevError as error:
        announce(f"error: {error}")
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
