"""Runs the `partita` tool: keywords become its flags, and its failures exceptions."""

import os
import re
import subprocess
import sys
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from numbers import Real
from typing import Any, Protocol, TypeAlias

from partita.errors import DoesNotFitError, InputError, PartitaError
from partita.installation import find_tool

Word: TypeAlias = str | int | float | os.PathLike[str]


class Array(Protocol):
    def tolist(self) -> Any: ...


Value: TypeAlias = Word | bool | Sequence[Word] | Array | Mapping[str, Word | Sequence[Word]] | None

ERRORS = {kind.exit_status: kind for kind in (InputError, DoesNotFitError)}
# The other flags with NAME=VALUE take one pair each time that they are given.
TAKES_ALL_PAIRS = ("strategy",)
LINES_KEPT = 200
NEEDS_ATTENTION = re.compile(r"warning:|note: (?!wrote |\d+ tokens took )")


def spell_word(keyword: str, word: object) -> str:
    if isinstance(word, os.PathLike):
        return str(os.fspath(word))
    if not isinstance(word, str | Real):
        raise InputError(f"{keyword}= takes words and numbers, not a {type(word).__name__}")
    return str(int(word) if isinstance(word, bool) else word)


def spell_values(keyword: str, value: Any) -> list[str]:
    """What follows the flag, each time that it is given."""
    if hasattr(value, "tolist") and not isinstance(value, Real):
        value = value.tolist()
    if isinstance(value, Mapping):
        pairs = {name: ",".join(spell_values(keyword, words)) for name, words in value.items()}
        if keyword not in TAKES_ALL_PAIRS:
            return [f"{name}={word}" for name, word in pairs.items()]
        joined = ",".join(f"{name.replace('_', '-')}={word}" for name, word in pairs.items())
        return [joined] if pairs else []
    if isinstance(value, str) or not isinstance(value, Sequence):
        return [spell_word(keyword, value)]
    words = [spell_word(keyword, word) for word in value]
    return [",".join(words)] if value and all(isinstance(word, Real) for word in value) else words


def spell(keywords: Mapping[str, Value]) -> Iterator[str]:
    for keyword, value in keywords.items():
        flag = "--" + keyword.replace("_", "-")
        if value is True:
            yield flag
        elif value is not None and value is not False:
            # Joined to its flag, a value may start with a dash, but may not be empty.
            for word in spell_values(keyword, value):
                yield from [f"{flag}={word}"] if word else [flag, ""]


def error_from(status: int, said: str) -> PartitaError:
    """mpirun surrounds the first error and its notes with messages of its own."""
    found = re.search(r"^error: (.*(?:\nnote: .*)*)", said, re.MULTILINE)
    message = found[1] if found else f"partita exits with status {status}\n{said}".strip()
    return ERRORS.get(status, PartitaError)(message)


def start(words: Sequence[Word], stderr: int) -> subprocess.Popen[str]:
    return subprocess.Popen(
        [find_tool(), *(spell_word("an argument", word) for word in words)],
        env={"PARTITA_PYTHON": sys.executable, **os.environ},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=stderr,
        text=True,
        errors="replace",
    )


def ask(*words: Word, also_accept: int = 0) -> str:
    """Gives the tool's output. Its warnings go through `sys.stderr`, which a notebook shows."""
    with start(words, subprocess.PIPE) as tool:
        output, said = tool.communicate()
    if tool.returncode not in (0, also_accept):
        raise error_from(tool.returncode, said)
    sys.stderr.write(said)
    return output


def follow(*words: Word, quiet: bool) -> None:
    """Shows a job's lines as they come."""
    last: deque[str] = deque(maxlen=LINES_KEPT)
    in_error = False
    with start(words, subprocess.STDOUT) as tool:
        assert tool.stdout is not None
        try:
            for line in tool.stdout:
                last.append(line)
                # An error's notes go into its exception.
                in_error = line.startswith("error:") or (in_error and line.startswith("note:"))
                if not quiet:
                    print(line, end="", flush=True)
                elif not in_error and NEEDS_ATTENTION.match(line):
                    sys.stderr.write(line)
        except KeyboardInterrupt:
            # The job got the terminal's or the notebook's signal too, and is saving.
            with suppress(KeyboardInterrupt):
                tool.communicate()
            tool.terminate()
            raise
    if tool.returncode != 0:
        raise error_from(tool.returncode, "".join(last))
