"""Prompts, from a caller or a file, and their tokens."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from partita.data.records import Chat, Document, messages_of, read_values, text_of
from partita.data.tokenizing import HuggingFaceTokenizer
from partita.errors import InputError
from partita.text import read_lines

Prompt = Document | Chat
KEYS = ("messages", "prompt", "text")


def prompt_of(value: Any, where: str) -> Prompt:
    """A text, a list of messages, or a record that has one of those."""
    if isinstance(value, dict):
        fields = {key.lower(): each for key, each in value.items() if each is not None}
        key = next((key for key in KEYS if key in fields), None)
        if key is None:
            raise InputError(f"{where} has none of {', '.join(map(repr, KEYS))}")
        value = fields[key]
    if isinstance(value, list):
        return Chat(where, messages_of(value, "messages", where))
    if not text_of(value, "prompt", where).strip():
        raise InputError(f"{where} is empty")
    return Document(where, value)


def read_prompts(path: Path) -> list[Prompt]:
    """JSON Lines or an array if the file is named so, and otherwise a text on each line."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in (".csv", ".tsv"):
        raise InputError(f"{path} is a table", "give a prompt on each line, or JSON Lines")
    values: Iterator[tuple[str, Any]]
    if suffix in (".json", ".jsonl", ".ndjson"):
        values = read_values(path, read_lines(path))
    else:
        lines = enumerate(map(str.strip, read_lines(path)), 1)
        values = ((f"{path}: line {number}", line) for number, line in lines if line)
    prompts = [prompt_of(value, where) for where, value in values]
    if not prompts:
        raise InputError(f"{path} has no prompts")
    return prompts


def as_chat(prompt: Prompt, system: str | None) -> Chat:
    if isinstance(prompt, Document):
        prompt = Chat(prompt.where, [{"role": "user", "content": prompt.text}])
    if system is None or prompt.messages[0]["role"] == "system":
        return prompt
    return Chat(prompt.where, [{"role": "system", "content": system}, *prompt.messages])


def tokens_of(prompt: Prompt, tokenizer: HuggingFaceTokenizer) -> list[int]:
    """A template writes its special tokens itself. A text gets those that the tokenizer adds."""
    if isinstance(prompt, Document):
        return list(tokenizer.tokenizer(prompt.text, verbose=False)["input_ids"])
    if not tokenizer.has_template:
        raise InputError(
            f"{prompt.where} is a conversation, and the model has no chat template",
            "give plain text, or the --tokenizer of a chat model",
        )
    return tokenizer.encode([tokenizer.render(prompt, len(prompt.messages), True)])[0]


def spell(prompt: Prompt) -> Any:
    """As JSON takes it."""
    return prompt.text if isinstance(prompt, Document) else prompt.messages
