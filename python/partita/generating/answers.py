"""Turns the tokens of several answers, as they arrive, into text in the order of the prompts."""

from collections.abc import Callable
from typing import Any

# Is told a prompt's number, more of its answer, and whether that is the end.
Listener = Callable[[int, str, bool], None]


class Answer(str):
    """The text of an answer, which also has its `tokens`. A stop token is among those."""

    tokens: list[int]


class Answers:
    """`leads` has, for each answer, the tokens whose text it goes on from."""

    def __init__(self, tokenizer: Any, leads: list[list[int]], listener: Listener | None) -> None:
        self.tokenizer, self.leads, self.listener = tokenizer, leads, listener
        self.tokens: list[list[int]] = [[] for _ in leads]
        self.ended: set[int] = set()
        # The answer that the listener is hearing, and how many of its characters it has heard.
        self.current = self.heard = 0

    def text_of(self, sample: int) -> str:
        """Behind its lead, since some tokenizers drop the space before a text's first word."""
        lead = self.leads[sample]
        before, both = self.tokenizer.batch_decode(
            [lead, lead + self.tokens[sample]],
            skip_special_tokens=True,
            clean_up_tokenization_spaces=False,
        )
        return str(both[len(before) :])

    def add(self, sample: int, token: int, last: bool) -> None:
        self.tokens[sample].append(token)
        if last:
            self.ended.add(sample)
        while self.listener and sample == self.current < len(self.tokens):
            ends, text = sample in self.ended, self.text_of(sample)
            # A character may span several tokens.
            text = text if ends else text.rstrip("\N{REPLACEMENT CHARACTER}")
            self.listener(sample, text[self.heard :], ends)
            self.heard = 0 if ends else max(self.heard, len(text))
            if not ends:
                break
            self.current = sample = sample + 1

    def finish(self) -> list[Answer]:
        answers = [Answer(self.text_of(sample)) for sample in range(len(self.tokens))]
        for answer, tokens in zip(answers, self.tokens, strict=True):
            answer.tokens = tokens
        return answers
