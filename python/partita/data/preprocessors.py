"""What comes with a model to prepare its inputs. Each part is loaded when it is first needed."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from partita.data.tokenizing import LENGTH_LIMITS, Tokenizer, load_pretrained, load_tokenizer
from partita.errors import InputError, summarize


@dataclass
class Preprocessors:
    name: str
    template: str | None = None
    revision: str | None = None

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return load_tokenizer(self.name, self.template, self.revision)

    @cached_property
    def pretrained_tokenizer(self) -> Any:
        if self.name == "bytes":
            raise InputError("such records need the --tokenizer of a model")
        return load_pretrained(self.name, self.revision)

    @cached_property
    def config(self) -> Any:
        """None for a tokenizer that comes alone."""
        with suppress(InputError):
            if self.name != "bytes" and not Path(self.name).is_file():
                return self.load("AutoConfig")
        return None

    def setting(self, name: str) -> Any:
        return getattr(self.config, name, None)

    def load(self, kind: str) -> Any:
        import transformers

        try:
            return getattr(transformers, kind).from_pretrained(
                self.name, revision=self.revision, trust_remote_code=False
            )
        except (OSError, ValueError, TypeError, KeyError) as error:
            part = kind.removeprefix("Auto")
            raise InputError(f"{self.name} has no {part} that loads: {summarize(error)}") from error

    def longest_row(self, most: int) -> int:
        """As far as the model has positions."""
        limits = [*map(self.setting, LENGTH_LIMITS)]
        if self.name != "bytes":
            limits.append(self.pretrained_tokenizer.model_max_length)
        return min([most, *(limit for limit in limits if isinstance(limit, int) and limit > 0)])
