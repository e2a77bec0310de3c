"""Text to tokens, by a tokenizer of transformers or byte by byte."""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol

from partita.data.records import Chat
from partita.errors import InputError, summarize
from partita.files import check_is_not_a_missing_path

Span = tuple[int, int]
LONGEST_ROW = 2**24
LENGTH_LIMITS = ("max_position_embeddings", "n_positions", "max_target_positions")
PIECE_CHARACTERS = 1 << 18
CONTEXT_CHARACTERS = 64
# A word's end is where tokenizers split too. Scripts without spaces have at least line ends.
LAST_WORD_END = re.compile(r".*\w(?=\s)", re.DOTALL)
LAST_TEXT_END = re.compile(r".*\S(?=\s)", re.DOTALL)


class Tokenizer(Protocol):
    vocabulary_size: int
    # Equal for tokenizers whose numbers mean the same.
    fingerprint: str
    padding: int
    # The tokens before and after a document.
    opening: list[int]
    closing: list[int]
    has_template: bool

    def encode(self, texts: list[str]) -> list[list[int]]:
        """Adds no special tokens."""

    def locate(self, text: str) -> tuple[list[int], list[Span]]:
        """The tokens, and the characters that each stands for."""

    def render(self, chat: Chat, count: int, invites_answer: bool = False) -> str:
        """The first `count` messages, in the chat template."""


class ByteTokenizer:
    def __init__(self) -> None:
        self.vocabulary_size, self.padding, self.has_template = 256, 0, False
        self.fingerprint = "bytes"
        self.opening: list[int] = []
        self.closing = list(b"\n")

    def encode(self, texts: list[str]) -> list[list[int]]:
        return [list(text.encode()) for text in texts]

    def locate(self, text: str) -> tuple[list[int], list[Span]]:
        spans = [(at, at + 1) for at, character in enumerate(text) for _ in character.encode()]
        return list(text.encode()), spans

    def render(self, chat: Chat, count: int, invites_answer: bool = False) -> str:
        raise InputError(
            f"{chat.where} is a conversation, and bytes have no chat template",
            "give the --tokenizer of a chat model",
        )


class HuggingFaceTokenizer:
    def __init__(self, name: str, template: str | None, revision: str | None = None) -> None:
        self.name = name
        self.tokenizer = load_pretrained(name, revision)
        if template is not None:
            self.tokenizer.chat_template = template
        self.has_template = bool(self.tokenizer.chat_template)
        self.vocabulary_size: int = max(self.tokenizer.get_vocab().values()) + 1
        self.fingerprint = fingerprint_of(self.tokenizer)
        probe = self.tokenizer("a", return_special_tokens_mask=True)
        own = [at for at, added in enumerate(probe["special_tokens_mask"]) if not added] or [0]
        end = self.tokenizer.eos_token_id
        self.opening: list[int] = probe["input_ids"][: own[0]]
        self.closing: list[int] = probe["input_ids"][own[-1] + 1 :] or [end][: end is not None]
        choices = (self.tokenizer.pad_token_id, end, 0)
        self.padding: int = next(token for token in choices if token is not None)

    def encode(self, texts: list[str]) -> list[list[int]]:
        return list(self.tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"])

    def locate(self, text: str) -> tuple[list[int], list[Span]]:
        found = self.tokenizer(
            text, add_special_tokens=False, return_offsets_mapping=True, verbose=False
        )
        if "offset_mapping" not in found:
            raise InputError(
                f"--tokenizer {self.name} cannot say where a prompt's tokens end",
                "use a tokenizer that has a tokenizer.json",
            )
        return found["input_ids"], found["offset_mapping"]

    def render(self, chat: Chat, count: int, invites_answer: bool = False) -> str:
        if not self.has_template:
            raise InputError(
                f"{chat.where} is a conversation, and {self.name} has no chat template",
                "give one with --chat-template FILE, or the --tokenizer of a chat model",
            )
        try:
            text = self.tokenizer.apply_chat_template(
                chat.messages[:count],
                tools=chat.tools,
                tokenize=False,
                add_generation_prompt=invites_answer,
            )
        except Exception as error:
            raise InputError(
                f"{chat.where}: the chat template fails: {summarize(error)}"
            ) from error
        return str(text)


def load_pretrained(name: str, revision: str | None = None) -> Any:
    check_is_not_a_missing_path(name)
    import transformers

    advice = "give a name on the hub, a folder, a tokenizer.json, or 'bytes'"
    try:
        if Path(name).is_file():
            return transformers.PreTrainedTokenizerFast(tokenizer_file=name)
        tokenizer = transformers.AutoTokenizer.from_pretrained(
            name, revision=revision, trust_remote_code=False
        )
    except Exception as error:
        reason = "it has no tokenizer that loads" if Path(name).exists() else summarize(error)
        raise InputError(f"--tokenizer {name}: {reason}", advice) from error
    if not has_vocabulary(tokenizer):
        raise InputError(f"--tokenizer {name}: there are no tokenizer files", advice)
    return tokenizer


def fingerprint_of(tokenizer: Any) -> str:
    """Added tokens do not count, as a chat model has some that its base model lacks."""
    size = tokenizer.vocab_size
    tokens = sorted((at, token) for token, at in tokenizer.get_vocab().items() if at < size)
    return hashlib.sha256(json.dumps(tokens).encode()).hexdigest()[:16]


def has_vocabulary(tokenizer: Any) -> bool:
    """For a model without a tokenizer, transformers makes one of special tokens alone."""
    return len(tokenizer) > len(tokenizer.all_special_ids) + 1


def load_tokenizer(
    name: str, template: str | None = None, revision: str | None = None
) -> Tokenizer:
    if name != "bytes":
        return HuggingFaceTokenizer(name, template, revision)
    if template is not None:
        raise InputError("--chat-template needs a Hugging Face --tokenizer")
    return ByteTokenizer()


def cut_between_words(parts: Iterable[str], size: int) -> Iterator[str]:
    held = ""
    for part in parts:
        for start in range(0, len(part), size):
            held += part[start : start + size]
            if len(held) >= size:
                found = LAST_WORD_END.match(held) or LAST_TEXT_END.match(held)
                cut = found.end() if found else len(held)
                yield held[:cut]
                held = held[cut:]
    if held:
        yield held


def encode_stream(
    tokenizer: Tokenizer, parts: Iterable[str], size: int = PIECE_CHARACTERS
) -> Iterator[Sequence[int]]:
    """The tokens of a text of any length, a piece at a time.

    Each piece is encoded behind the end of the one before, so that it is not taken for the start
    of a text, to which some tokenizers add a space.
    """
    context = ""
    for piece in cut_between_words(parts, size):
        before, both = tokenizer.encode([context, context + piece])
        yield both[len(before) :] if both[: len(before)] == before else tokenizer.encode([piece])[0]
        context = piece[-CONTEXT_CHARACTERS:]
