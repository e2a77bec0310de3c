"""Compiles a model for its prompts, unless an earlier call has, and runs the program."""

import json
import os
import platform
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from partita.api.places import FilePath, Place, place_arrays
from partita.api.tool import Value, ask, error_from, spell, start
from partita.data.records import Document
from partita.errors import InputError
from partita.generating.answers import Answer, Answers, Listener
from partita.generating.cache import cached, stamps_of
from partita.generating.models import TextModel, open_model, round_up
from partita.generating.prompts import Prompt, as_chat, prompt_of, tokens_of

NEW_TOKENS, MOST_ROWS, LEAD_TOKENS = 128, 16, 8
# These go to `partita compile`, and all other flags to the program.
COMPILE_FLAGS = (
    "batch",
    "dim",
    "precision",
    "frozen_precision",
    "ranks",
    "strategy",
    "target",
    "cluster",
    "memory",
)


def compiled(model: TextModel, job: Mapping[str, Value]) -> Path:
    flags = list(spell(job))

    def make(folder: Path) -> None:
        ask("compile", model.path.absolute(), "--generate", *flags, "-o", folder / "program")

    # A program is built for its machine's processor, and a home folder may be shared.
    files = [*model.files, Path(str(job.get("cluster")))]
    return cached("programs", (stamps_of(files), flags, platform.node()), make) / "program"


def check_lengths(
    model: TextModel, prompts: list[Prompt], rows: list[list[int]], sizes: Mapping[str, Any]
) -> None:
    """The program would say the same, but only once it had been compiled."""
    length = model.lengths[model.prompt_input]
    given = re.findall(r"\d+", str(sizes[length] if isinstance(length, str) else length))
    room = max(map(int, given), default=sys.maxsize) - (not model.has_encoder)
    for prompt, row in zip(prompts, rows, strict=True):
        if not 0 < len(row) <= room:
            raise InputError(f"{prompt.where} has {len(row)} tokens, and may have 1 to {room}")


def place_rows(name: str, rows: list[list[int]]) -> Place:
    width = max(map(len, rows))
    padded = [row + [0] * (width - len(row)) for row in rows]
    mask = [[1] * len(row) + [0] * (width - len(row)) for row in rows]
    return place_arrays({name: padded, "attention_mask": mask})


def stream(program: Path, flags: Mapping[str, Value], answers: Answers) -> None:
    said = ""
    with start(["launch", program, "--stream", *spell(flags)], subprocess.STDOUT) as job:
        assert job.stdout is not None
        try:
            for line in job.stdout:
                if line.startswith('{"sample"'):
                    answers.add(**json.loads(line))
                else:
                    said += line
        except BaseException:
            job.terminate()
            raise
    if job.returncode != 0:
        raise error_from(job.returncode, said)
    for line in said.splitlines():
        if line.startswith("warning:") or "answers ended" in line:
            print(line, file=sys.stderr)


def answer_all(
    source: str,
    prompts: list[Prompt],
    listener: Listener | None = None,
    *,
    tokenizer: str | None = None,
    system: str | None = None,
    no_template: bool = False,
    max_new_tokens: int = NEW_TOKENS,
    **flags: Any,
) -> list[Answer]:
    model = open_model(source, tokenizer)
    if system is not None or (model.tokenizer.has_template and not no_template):
        prompts = [as_chat(prompt, system) for prompt in prompts]
    rows = [tokens_of(prompt, model.tokenizer) for prompt in prompts]

    job = {name: value for name in COMPILE_FLAGS if (value := flags.pop(name, None)) is not None}
    job["dim"] = model.sizes_for(max(map(len, rows)), max_new_tokens) | dict(job.get("dim", {}))
    job.setdefault("batch", min(round_up(len(rows)), MOST_ROWS))
    check_lengths(model, prompts, rows, job["dim"])
    if flags.get("stop_token") is None and not model.config:
        flags["stop_token"] = model.tokenizer.tokenizer.eos_token_id
    if isinstance(stops := flags.get("stop_token"), list | tuple):
        flags["stop_token"] = [str(token) for token in stops]

    continues = [isinstance(prompt, Document) and not model.has_encoder for prompt in prompts]
    leads = [row[-LEAD_TOKENS:] if own else [] for row, own in zip(rows, continues, strict=True)]
    answers = Answers(model.tokenizer.tokenizer, leads, listener)
    places = {"data": place_rows(model.prompt_input, rows), "out": Place(None, "answers")}
    stream(compiled(model, job), flags | places | {"max_new_tokens": max_new_tokens}, answers)
    return answers.finish()


def generate(
    model: FilePath, prompts: str | Sequence[Any], *, on_text: Listener | None = None, **flags: Any
) -> Answer | list[Answer]:
    """Answers a text, or a conversation as a list of messages. For a list of those, gives a list.

    `model` is a name on the hub, a folder or an ONNX file, and `flags` are those of `partita
    generate`. `on_text(number, text, is_last)` hears the answers as they grow, one after another.
    """
    is_one = isinstance(prompts, str) or any(
        isinstance(each, Mapping) and "role" in each for each in prompts
    )
    given = [prompts] if is_one else prompts
    parsed = [prompt_of(each, f"prompt {number}") for number, each in enumerate(given)]
    answers = answer_all(os.fspath(model), parsed, on_text, **flags) if parsed else []
    return answers[0] if is_one else answers
