"""The kinds of record, and how JSON spells their parts."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, takewhile
from pathlib import Path
from typing import Any

from partita.errors import InputError

Message = dict[str, Any]


@dataclass(frozen=True)
class Document:
    """All of it is learned."""

    where: str
    text: str
    # The record's other keys, which nothing reads.
    unread: tuple[str, ...] = ()


@dataclass(frozen=True)
class TextFile:
    """One document, of any length."""

    where: str
    parts: Iterator[str]


@dataclass(frozen=True)
class Completion:
    """Or a source and its target."""

    where: str
    prompt: str
    completion: str
    # What a model without a chat template is given in the place of `prompt`, if that differs.
    framed: str | None = None


@dataclass(frozen=True)
class Chat:
    """The assistant's turns are learned from the message `first_learned` on, unless of weight 0."""

    where: str
    messages: list[Message]
    first_learned: int = 0
    tools: list[Any] | None = None


@dataclass(frozen=True)
class Preference:
    """Two answers to one prompt."""

    where: str
    chosen: Completion | Chat
    rejected: Completion | Chat


@dataclass(frozen=True)
class LabelledText:
    where: str
    texts: tuple[str, ...]
    label: str


@dataclass(frozen=True)
class LabelledImage:
    where: str
    image: Path | bytes
    label: str


@dataclass(frozen=True)
class Question:
    """`answer` is its characters in the context, or None if that has none."""

    where: str
    question: str
    context: str
    answer: tuple[int, int] | None


@dataclass(frozen=True)
class Match:
    """Two texts whose embeddings should be near."""

    where: str
    anchor: str
    positive: str


@dataclass(frozen=True)
class Speech:
    where: str
    audio: Path | bytes
    transcript: str


@dataclass(frozen=True)
class Incomplete:
    """It leaves a part blank that it cannot do without."""

    where: str


Conversation = Completion | Chat | Preference
Classified = LabelledText | LabelledImage
Record = Document | TextFile | Conversation | Classified | Question | Match | Speech | Incomplete
# ShareGPT's, and other spellings.
ROLES = {"human": "user", "gpt": "assistant", "bot": "assistant", "observation": "tool"}
SIDES = ("chosen", "rejected")


def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        names = [name for name, _ in pairs]
        raise ValueError(f"the key '{max(fields, key=names.count)}' appears twice")
    return fields


def parse(text: str, path: Path, first_line: int) -> Any:
    try:
        return json.loads(text.rstrip(), object_pairs_hook=without_repeats)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}: line {first_line + error.lineno - 1}, column {error.colno} is not JSON: "
            f"{error.msg.removesuffix(' at')}",
            "each line must hold one whole object, or the file one array of objects",
        ) from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: line {first_line}: {error}") from error


def read_values(path: Path, lines: Iterator[str]) -> Iterator[tuple[str, Any]]:
    """Gives each record with its place, from JSON Lines or from one array."""
    is_first = True
    for number, line in enumerate(lines, 1):
        if is_first and line.lstrip().startswith("["):
            for index, value in enumerate(parse("".join(chain([line], lines)), path, number), 1):
                yield f"{path}: record {index}", value
        elif line.strip():
            is_first = False
            yield f"{path}: line {number}", parse(line, path, number)


def text_of(value: Any, name: str, where: str) -> str:
    if not isinstance(value, str):
        raise InputError(f"{where}: '{name}' is {json.dumps(value)[:40]}, and must be a string")
    try:
        value.encode()
    except UnicodeEncodeError as error:
        raise InputError(
            f"{where}: '{name}' holds {value[error.start]!a}, which is half of a character"
        ) from error
    return value


def content_of(value: Any, where: str) -> str:
    """OpenAI's format allows a list of parts, which most templates would print as a list."""
    if not isinstance(value, list):
        return text_of(value, "content", where)
    for part in value:
        if not isinstance(part, dict) or "text" not in part:
            raise InputError(f"{where}: the part {json.dumps(part)[:40]} is not text")
    return "".join(text_of(part["text"], "text", where) for part in value)


def unquote(value: Any, name: str, where: str) -> Any:
    """JSON may be stored in a string. Templates write it as JSON, which would quote it twice."""
    if not isinstance(value, str):
        return value
    try:
        return json.loads(value) if value.strip() else {}
    except (ValueError, RecursionError) as error:
        raise InputError(f"{where}: '{name}' is a string that holds no JSON: {error}") from error


def objects_of(value: Any, name: str, where: str) -> list[dict[str, Any]]:
    listed = unquote(value, name, where) or []
    if isinstance(listed, list):
        objects = [unquote(each, name, where) for each in listed]
        if all(isinstance(each, dict) for each in objects):
            return objects
    raise InputError(f"{where}: '{name}' must be a list of objects")


def function_of(tool: dict[str, Any]) -> dict[str, Any]:
    """Of a tool or a call of one, which may be written with or without OpenAI's wrapping."""
    function = tool.get("function")
    return function if isinstance(function, dict) else tool


def tools_of(value: Any, name: str, nested: str, where: str) -> list[dict[str, Any]]:
    tools = objects_of(value, name, where)
    for function in map(function_of, tools):
        if nested in function:
            function[nested] = unquote(function[nested], nested, where)
    return tools


def message_of(fields: Message, where: str) -> Message:
    """Tables fill the keys that a message lacks with null, and templates ask which keys it has."""
    message = {key: value for key, value in fields.items() if value is not None}
    if "role" not in message and {"from", "value"} <= message.keys():
        speaker = text_of(message.pop("from"), "from", where).lower()
        message |= {"role": ROLES.get(speaker, speaker), "content": message.pop("value")}
    calls = tools_of(message.pop("tool_calls", None), "tool_calls", "arguments", where)
    if "function_call" in message:
        legacy = [{"type": "function", "function": message.pop("function_call")}]
        calls += tools_of(legacy, "function_call", "arguments", where)
    if calls:
        message = {"content": "", **message, "tool_calls": calls}
    for key in ("role", "content"):
        if key not in message:
            raise InputError(
                f"{where} has no '{key}'", 'write it as {"role": "user", "content": "..."}'
            )
    text_of(message["role"], "role", where)
    if message.get("weight", 1) not in (0, 1):
        raise InputError(f"{where}: 'weight' is {json.dumps(message['weight'])[:40]}, not 0 or 1")
    return message | {"content": content_of(message["content"], where)}


def messages_of(value: Any, name: str, where: str) -> list[Message]:
    if not (messages := objects_of(value, name, where)):
        raise InputError(f"{where}: '{name}' must be a list of messages")
    return [message_of(each, f"{where}, message {at}") for at, each in enumerate(messages, 1)]


def chat_of(fields: dict[str, Any], prompt: list[Message], name: str, where: str) -> Chat:
    tools = tools_of(fields.get("tools"), "tools", "parameters", where)
    return Chat(where, prompt + messages_of(fields[name], name, where), len(prompt), tools or None)


def preference_of(fields: dict[str, Any], where: str) -> Preference:
    """Answers that are whole conversations have their prompt in them: all that the two share."""
    prompt, answers = fields.get("prompt"), [fields[side] for side in SIDES]
    if not any(isinstance(each, list) for each in (prompt, *answers)):
        text = text_of(prompt, "prompt", where)
        return Preference(
            where, *(Completion(where, text, text_of(fields[side], side, where)) for side in SIDES)
        )

    def turns_of(name: str, role: str) -> list[Message]:
        value = fields[name]
        turns = [{"role": role, "content": value}] if isinstance(value, str) else value
        return messages_of(turns, name, where)

    chats = [turns_of(side, "assistant") for side in SIDES]
    if prompt is not None and chats[0][0]["role"] == "assistant":
        chats = [turns_of("prompt", "user") + chat for chat in chats]
    pairs = zip(chats[0][:-1], chats[1][:-1], strict=False)
    shared = len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
    if shared == 0:
        raise InputError(f"{where}: 'chosen' and 'rejected' share no prompt", "add a 'prompt'")
    tools = tools_of(fields.get("tools"), "tools", "parameters", where) or None
    return Preference(where, *(Chat(where, chat, shared, tools) for chat in chats))
