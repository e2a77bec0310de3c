"""The command line. Each command's module declares its flags, and loads libraries only to run."""

import os
import signal
import sys
from collections.abc import Callable, Sequence

from partita.commands import (
    data,
    doctor,
    generate,
    handed_over,
    import_model,
    launch,
    report,
    train,
)
from partita.commands.parser import Parser
from partita.errors import PartitaError

COMMANDS = {
    "train": train,
    "import": import_model,
    "data": data,
    "launch": launch,
    "generate": generate,
    "report": report,
    "doctor": doctor,
}
HANDED_OVER: dict[str, Callable[..., int]] = {
    "export": handed_over.export,
    "bundle": handed_over.bundle,
}
PACKAGE_NAMES = {"onnx_ir": "onnx-ir", "PIL": "pillow"}


def run(words: Sequence[str]) -> int:
    name, *flags = words
    try:
        if name in HANDED_OVER:
            return HANDED_OVER[name](*flags)
        command = COMMANDS[name]
        parser = Parser(name, command.__doc__ or "")
        command.add_flags(parser)
        return int(command.run(parser.parse(flags)))
    except ModuleNotFoundError as error:
        module = (error.name or "").partition(".")[0]
        package = PACKAGE_NAMES.get(module, module) or str(error)
        raise PartitaError(
            f"partita {name} needs the Python package {package}, which {sys.executable} lacks",
            "install it, or set PARTITA_PYTHON to an interpreter that has it",
        ) from error
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        raise PartitaError(f"{where}{error.strerror or error}") from error


def main(words: Sequence[str]) -> int:
    """`words` are a command's name and its flags. Returns the exit status."""
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    try:
        return run(words)
    except PartitaError as error:
        print(f"error: {error}", file=sys.stderr)
        return error.exit_status
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
