"""Tells from a record's keys what it is, whatever their letter case."""

import json
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from partita.data.records import (
    Completion,
    Document,
    Incomplete,
    LabelledImage,
    LabelledText,
    Match,
    Question,
    Record,
    Speech,
    chat_of,
    messages_of,
    preference_of,
    text_of,
    unquote,
)
from partita.errors import InputError

TEXT = "text sentence"
LABEL = "label labels target class"
ADVICE = (
    "a record holds 'text', perhaps with a 'label'; 'messages'; 'prompt' and 'completion'; "
    "'source' and 'target'; or 'chosen' and 'rejected'. --columns text=NAME,label=NAME maps other "
    "names, and --field NAME takes the text alone"
)


def fold(name: str) -> str:
    return name.strip().lower()


@dataclass(frozen=True)
class Row:
    where: str
    fields: dict[str, Any]
    # What paths in it start from.
    folder: Path
    # There an empty text is one that is missing.
    is_in_table: bool

    def text(self, name: str) -> str:
        value = self.fields.get(name)
        return "" if value is None else text_of(value, name, self.where)

    def label(self, name: str) -> str:
        value = self.fields[name]
        if isinstance(value, list | dict):
            raise InputError(f"{self.where}: '{name}' has several values, and must be one class")
        return "" if value is None or value != value else str(value).strip()

    def file(self, name: str) -> Path | bytes:
        """A path, or what `datasets` stores."""
        value = self.fields[name]
        if isinstance(value, dict):
            value = value.get("bytes") or value.get("path")
        return value if isinstance(value, bytes) else self.folder / text_of(value, name, self.where)

    def unless_blank(self, record: Record, *parts: str) -> Record:
        return record if all(map(str.strip, parts)) else Incomplete(self.where)


def read_completion(row: Row, prompt: str, answer: str) -> Record:
    if isinstance(row.fields[prompt], list):
        return chat_of(
            row.fields, messages_of(row.fields[prompt], prompt, row.where), answer, row.where
        )
    question, text = (text_of(row.fields[name], name, row.where) for name in (prompt, answer))
    completion = Completion(row.where, question, text)
    return row.unless_blank(completion, question, text) if row.is_in_table else completion


def read_instruction(row: Row, instruction: str, answer: str) -> Record:
    """A model without a chat template gets Alpaca's headings."""
    parts = {
        "Instruction": row.text(instruction),
        "Input": row.text("input") or row.text("context"),
    }
    given = {heading: text for heading, text in parts.items() if text.strip()}
    framed = "".join(f"### {heading}:\n{text}\n\n" for heading, text in given.items())
    prompt, text = "\n\n".join(given.values()), row.text(answer)
    return row.unless_blank(Completion(row.where, prompt, text, framed + "### Response:\n"), text)


def read_labelled(row: Row, *names: str) -> Record:
    texts, label = tuple(row.text(name).strip() for name in names[:-1]), row.label(names[-1])
    return row.unless_blank(LabelledText(row.where, texts, label), *texts, label)


def read_image(row: Row, image: str, name: str) -> Record:
    return row.unless_blank(
        LabelledImage(row.where, row.file(image), row.label(name)), row.label(name)
    )


def read_question(row: Row, question: str, context: str, answer: str) -> Record:
    """The answer is a text, or SQuAD's lists of texts and starts, of which the first counts."""
    text, start = row.fields[answer], None
    if answer == "answers":
        given = unquote(text, answer, row.where) or {}
        given = given[0] if isinstance(given, list) else given
        if not isinstance(given, dict):
            raise InputError(f"{row.where}: 'answers' must have 'text' and 'answer_start'")
        values = (given.get(key) for key in ("text", "answer_start"))
        text, start = (
            next(iter(each), None) if isinstance(each, list) else each for each in values
        )
    passage, span = row.text(context), None
    if text := text_of(text or "", answer, row.where):
        if not isinstance(start, int) or start < 0 or not passage.startswith(text, start):
            start = passage.find(text)
        if start < 0:
            raise InputError(f"{row.where}: the answer '{text[:40]}' is not in its context")
        span = start, start + len(text)
    return row.unless_blank(Question(row.where, row.text(question), passage, span), passage)


def read_match(row: Row, *names: str) -> Record:
    anchor, positive = map(row.text, names)
    return row.unless_blank(Match(row.where, anchor, positive), anchor, positive)


def read_speech(row: Row, audio: str, text: str) -> Record:
    return row.unless_blank(Speech(row.where, row.file(audio), row.text(text)), row.text(text))


def read_document(row: Row, name: str) -> Record:
    unread = tuple(key for key in row.fields if key and key != name)
    return Document(row.where, text_of(row.fields[name], name, row.where), unread)


# Each part of a form may have any of some names. The first form that a record fills holds.
FORMS: list[tuple[Callable[..., Record], tuple[str, ...]]] = [
    (lambda row, *_: preference_of(row.fields, row.where), ("chosen", "rejected")),
    (lambda row, name: chat_of(row.fields, [], name, row.where), ("messages",)),
    (read_completion, ("prompt", "completion")),
    (read_speech, ("audio file_name", f"{TEXT} transcription transcript")),
    (read_image, ("image img file_name", LABEL)),
    (read_labelled, ("text sentence1 premise", "text_pair sentence2 hypothesis", LABEL)),
    (read_labelled, (TEXT, LABEL)),
    (read_document, ("text",)),
    (lambda row, name: chat_of(row.fields, [], name, row.where), ("conversations conversation",)),
    (read_question, ("question", "context", "answers answer")),
    (read_instruction, ("instruction", "output response")),
    (read_completion, ("source src prompt input question", "target tgt response output answer")),
    (read_match, ("anchor query", "positive")),
]


@dataclass(frozen=True)
class Columns:
    """`--columns`, from Partita's names to the data's, and `--field`."""

    names: Mapping[str, str] = field(default_factory=dict)
    only: str | None = None

    def rename(self, given: dict[str, Any], where: str) -> dict[str, Any]:
        """A name with dots looks into objects, as in translation.en."""
        fields = {fold(key): value for key, value in given.items()}
        fields |= {key: value for key, value in given.items() if key in fields}
        wanted = {"text": self.only} if self.only else self.names
        taken = {}
        for name, column in wanted.items():
            outer, _, inner = column.strip().partition(".")
            nested = fields.get(fold(outer))
            if column in given or fold(column) in fields:
                taken[name] = given[column] if column in given else fields[fold(column)]
            elif isinstance(nested, dict) and inner in nested:
                taken[name] = nested[inner]
            else:
                raise InputError(f"{where} has no '{column}'; it has {list_keys(given)}")
        # What the user has named outranks a form that the other columns would make.
        if self.only or find_form(taken) not in (None, (read_document, ["text"])):
            optional = {} if self.only else {"tools": fields.get("tools")}
            return optional | taken
        used = set(map(fold, wanted.values()))
        return {key: value for key, value in fields.items() if key not in used} | taken

    def recognizes(self, header: list[str]) -> bool:
        try:
            return find_form(self.rename(dict.fromkeys(header), "")) is not None
        except InputError:
            return False


def list_keys(fields: Collection[str]) -> str:
    return ", ".join(map(repr, fields)) or "nothing"


def find_form(keys: Collection[str]) -> tuple[Callable[..., Record], list[str]] | None:
    for read, parts in FORMS:
        found = [next((name for name in part.split() if name in keys), "") for part in parts]
        if all(found):
            return read, found
    return None


def record_of(
    given: Any,
    where: str,
    columns: Columns | None = None,
    folder: Path = Path(),
    *,
    is_in_table: bool = False,
) -> Record:
    if not isinstance(given, dict):
        raise InputError(f"{where} is {json.dumps(given)[:40]}, and must be an object")
    fields = (columns or Columns()).rename(given, where)
    if (form := find_form(fields)) is None:
        raise InputError(f"{where} has no 'text'; it has {list_keys(given)}", ADVICE)
    return form[0](Row(where, fields, folder, is_in_table), *form[1])
