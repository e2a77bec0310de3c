"""The command line. Each command's module declares its flags, and loads libraries only to run."""

import os
import signal
import sys
from collections.abc import Sequence

from partita.commands import data, doctor, generate, import_model, launch
from partita.commands.parser import Parser
from partita.errors import PartitaError

COMMANDS = {
    "import": import_model,
    "data": data,
    "launch": launch,
    "generate": generate,
    "doctor": doctor,
}
PACKAGE_NAMES = {"onnx_ir": "onnx-ir"}


def run(words: Sequence[str]) -> int:
    name, *flags = words
    command = COMMANDS[name]
    parser = Parser(name, command.__doc__ or "")
    command.add_flags(parser)
    try:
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
