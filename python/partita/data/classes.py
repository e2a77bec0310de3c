"""Turns labels as people write them into a classifier's classes, or a regression's targets."""

import math
from collections.abc import Iterable, Mapping
from contextlib import suppress

from partita.errors import InputError

MOST_CLASSES = 100_000


def number_of(label: str) -> float | None:
    with suppress(ValueError):
        if math.isfinite(number := float(label.replace(",", "."))):
            return number
    return None


def key_of(label: str) -> float | str:
    """Letter case and the spelling of a number do not matter."""
    return label.casefold() if (number := number_of(label)) is None else number


class Classes:
    """`names` is empty for a regression: labels that are all numbers, and not all whole."""

    def __init__(self, labels: Iterable[str], known: Mapping[int, str]) -> None:
        """`known` are the classes of the model's own head, which stay if they have all labels."""
        spellings: dict[float | str, str] = {}
        for label in labels:
            key = key_of(label)
            spellings[key] = min(
                label, spellings.get(key, label), key=lambda text: (len(text), text.swapcase())
            )
        numbers = [key for key in spellings if isinstance(key, float)]
        self.names: list[str] = []
        self.numbers: dict[float | str, int] = {}
        if len(numbers) == len(spellings) and not all(map(float.is_integer, numbers)):
            return
        if not 2 <= len(spellings) <= MOST_CLASSES:
            raise InputError(
                f"the data has {len(spellings):,} different labels, "
                f"and a classifier takes 2 to {MOST_CLASSES:,}",
                "for a text to be written, give --columns source=NAME,target=NAME",
            )
        by_name = {key_of(name): number for number, name in known.items()}
        by_number: dict[float | str, int] = {float(number): number for number in known}
        for own in (by_name, by_number):
            if spellings.keys() == own.keys():
                self.names, self.numbers = [known[number] for number in sorted(known)], own
                return
        keys = sorted(spellings, key=lambda key: (isinstance(key, str), key))
        self.names = [spellings[key] for key in keys]
        self.numbers = {key: number for number, key in enumerate(keys)}

    def target_of(self, label: str) -> float:
        return self.numbers[key_of(label)] if self.names else float(key_of(label))
