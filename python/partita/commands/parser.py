"""Parses flags, and talks to the user as the `partita` tool does."""

import argparse
import difflib
import math
import sys
from collections.abc import Sequence
from typing import NoReturn

from partita.errors import InputError


class Parser(argparse.ArgumentParser):
    """`text` is a summary, and after a blank line an example."""

    def __init__(self, command: str, text: str) -> None:
        summary, _, example = text.partition("\n\n")
        super().__init__(
            prog=f"partita {command}",
            description=summary,
            epilog=example,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        self.words: Sequence[str] = ()

    def parse(self, words: Sequence[str]) -> argparse.Namespace:
        self.words = words
        # A command that hands flags on has a default for them.
        if self.get_default("others") is None:
            return self.parse_args(words)
        flags, others = self.parse_known_args(words)
        flags.others = others
        return flags

    def error(self, message: str) -> NoReturn:
        """An unknown flag comes first, since it is often why another one is missing."""
        advice = f"{self.prog} --help lists the flags"
        known = self._option_string_actions
        typed = (word.partition("=")[0] for word in self.words if word.startswith("--"))
        unknown = next((flag for flag in typed if flag not in (*known, "--")), None)
        if unknown and not message.startswith("argument "):
            message = f"{self.prog} has no flag {unknown}"
            names = [flag.removeprefix("--") for flag in known if flag.startswith("--")]
            if meant := difflib.get_close_matches(unknown.removeprefix("--"), names, 1, 0.7):
                advice = f"did you mean --{meant[0]}?"
        raise InputError(message, advice)


def count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number from 0 up")
    return int(text)


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number above 0")
    return int(text)


def fraction(text: str) -> float:
    try:
        value = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        value = math.nan
    if not 0 < value < 1:
        raise argparse.ArgumentTypeError(f"'{text}' is not a fraction such as 0.05 or 5%")
    return value


def note(message: str) -> None:
    print(f"note: {message}", file=sys.stderr, flush=True)
