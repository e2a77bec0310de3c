"""Tokenizes a prompt with its answer, and labels only the answer."""

from dataclasses import dataclass, replace

from partita.data.records import Chat, Completion
from partita.data.tokenizing import Span, Tokenizer
from partita.errors import InputError

IGNORED = -100


@dataclass(frozen=True)
class Labelled:
    """`labels` are not shifted: each is its own token, or `IGNORED`."""

    tokens: list[int]
    labels: list[int]


def label_spans(tokenizer: Tokenizer, text: str, learned: list[Span]) -> Labelled:
    """The text is encoded whole, as the model will see it. A token on a border is learned."""
    tokens, spans = tokenizer.locate(text)
    labels = [
        token if any(start < last and end > first for first, last in learned) else IGNORED
        for token, (start, end) in zip(tokens, spans, strict=True)
    ]
    return Labelled(tokens, labels)


def find_answer(tokenizer: Tokenizer, chat: Chat, index: int, text: str, after: int) -> Span:
    """Where an assistant's turn lies in `text`: past the header, and with its end marker."""
    through = tokenizer.render(chat, index + 1).rstrip()
    before = tokenizer.render(chat, index, invites_answer=True) if index > 0 else None
    if before is not None and through.startswith(before) and text.startswith(through):
        return len(before), len(through)
    # Some templates write a turn differently once it is no longer the last.
    content = chat.messages[index]["content"].strip()
    question = chat.messages[index - 1]["content"].strip() if index > 0 else ""
    asked = text.find(question, after)
    start = text.find(content, after if asked < 0 else asked + len(question))
    if not content or start < 0:
        raise InputError(
            f"{chat.where}: the chat template does not keep message {index + 1} as it is",
            "make each answer the last message of a record of its own",
        )
    end, marker = start + len(content), through.rpartition(content)[2]
    return start, end + (len(marker) if text.startswith(marker, end) else 0)


def check_tools_are_kept(tokenizer: Tokenizer, chat: Chat, text: str) -> None:
    """A template that does not know tools writes the same without them."""

    def is_same_for(other: Chat) -> bool:
        try:
            return tokenizer.render(other, len(other.messages)) == text
        except InputError:
            return False

    advice = "give a template that knows tools with --chat-template, or another --tokenizer"
    for index, message in enumerate(chat.messages):
        if "tool_calls" not in message:
            continue
        bare = {key: value for key, value in message.items() if key != "tool_calls"}
        messages = [*chat.messages[:index], bare, *chat.messages[index + 1 :]]
        if is_same_for(replace(chat, messages=messages)):
            raise InputError(
                f"{chat.where}: the chat template leaves out message {index + 1}'s tool calls",
                advice,
            )
    if chat.tools and is_same_for(replace(chat, tools=None)):
        raise InputError(f"{chat.where}: the chat template leaves out 'tools'", advice)


def label_chat(tokenizer: Tokenizer, chat: Chat) -> Labelled:
    text = tokenizer.render(chat, len(chat.messages))
    check_tools_are_kept(tokenizer, chat, text)
    answers: list[Span] = []
    learned: list[Span] = []
    for index, message in list(enumerate(chat.messages))[chat.first_learned :]:
        if message["role"] == "assistant":
            after = answers[-1][1] if answers else 0
            answers.append(find_answer(tokenizer, chat, index, text, after))
            learned += answers[-1:] if message.get("weight", 1) else []
    if not answers:
        roles = ", ".join(dict.fromkeys(repr(message["role"]) for message in chat.messages))
        raise InputError(f"{chat.where} has no 'assistant' message to learn; its roles are {roles}")
    return label_spans(tokenizer, text, learned)


def label(tokenizer: Tokenizer, record: Chat | Completion, use_template: bool) -> Labelled:
    if isinstance(record, Chat):
        return label_chat(tokenizer, record)
    if use_template and tokenizer.has_template:
        turns = {"user": record.prompt, "assistant": record.completion}
        messages = [{"role": role, "content": content} for role, content in turns.items()]
        return label_chat(tokenizer, Chat(record.where, messages))
    prompt = record.framed or record.prompt
    text = prompt + record.completion
    answer = [(len(prompt), len(text))] if record.completion else []
    body = label_spans(tokenizer, text, answer)
    return Labelled(
        [*tokenizer.opening, *body.tokens, *tokenizer.closing],
        [*[IGNORED] * len(tokenizer.opening), *body.labels, *tokenizer.closing],
    )
