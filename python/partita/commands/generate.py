"""Answers prompts with a language model, which it compiles at the first call.

Example:
  partita generate HuggingFaceTB/SmolLM2-135M-Instruct --prompt 'Why is the sky blue?'
"""

import argparse
import json
from pathlib import Path

from partita.commands.parser import count, positive
from partita.generating.function import NEW_TOKENS, answer_all
from partita.generating.prompts import prompt_of, read_prompts, spell


def binding(text: str) -> tuple[str, str]:
    name, _, sizes = text.rpartition("=")
    if not name:
        raise argparse.ArgumentTypeError(f"'{text}' is not NAME=N, such as seq=128")
    return name, sizes


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="A name on the hub, a folder, or an ONNX file")
    source = parser.add_mutually_exclusive_group(required=True).add_argument
    source("--prompt", action="append", metavar="TEXT", help="Repeatable")
    source("--prompts", type=Path, metavar="FILE", help="A prompt on each line, or JSON Lines")
    template = parser.add_mutually_exclusive_group().add_argument
    template("--system", metavar="TEXT", help="A system message before each prompt")
    template("--no-template", action="store_true", help="Continue the text as it is")
    add("--tokenizer", metavar="NAME", help="A name on the hub or a folder. Default: the model's")
    add("--weights", metavar="PATH", help="A run of this ONNX file, or a safetensors file")
    add("--json", action="store_true", help="Print a line of JSON for each answer")
    add = parser.add_argument_group("decoding").add_argument
    add("--max-new-tokens", type=positive, default=NEW_TOKENS, metavar="N", help="Default: 128")
    add("--stop-token", action="append", metavar="ID|none", help="Default: the model's")
    add("--temperature", metavar="X", help="Sample. Default: take the likeliest token")
    add("--top-k", type=count, metavar="N", help="Sample among this many tokens")
    add("--top-p", metavar="X", help="Sample among the fewest tokens of this probability")
    add("--seed", type=count, metavar="N", help="Decides the samples. Default: 0")
    add = parser.add_argument_group("as for partita compile").add_argument
    add("--batch", type=positive, metavar="N", help="Prompts at once. Default: up to 16")
    add(
        "--dim", type=binding, action="append", default=[], metavar="NAME=N", help="Default: enough"
    )
    for name in (
        "precision",
        "frozen-precision",
        "ranks",
        "strategy",
        "target",
        "cluster",
        "memory",
    ):
        add(f"--{name}")


def run(flags: argparse.Namespace) -> int:
    options = vars(flags)
    model, texts, file, as_json = map(options.pop, ("model", "prompt", "prompts", "json"))
    if file:
        prompts = read_prompts(file)
    else:
        prompts = [prompt_of(text, f"prompt {number}") for number, text in enumerate(texts)]

    def show(number: int, text: str, is_last: bool) -> None:
        ending = "\n\n" if number + 1 < len(prompts) else "\n"
        print(text, end=ending if is_last else "", flush=True)

    answers = answer_all(model, prompts, None if as_json else show, **options)
    if as_json:
        for prompt, answer in zip(prompts, answers, strict=True):
            print(json.dumps({"prompt": spell(prompt), "text": answer, "tokens": answer.tokens}))
    return 0
