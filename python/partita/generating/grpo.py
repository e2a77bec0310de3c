"""GRPO: one program answers prompts, and learns from the better answers."""

import math
import os
import random
from collections.abc import Callable, Sequence
from itertools import chain, count, islice
from statistics import fmean, stdev
from typing import Any

from partita.api.functions import compile
from partita.api.live import Live, start
from partita.api.places import FilePath
from partita.api.results import Run
from partita.errors import InputError
from partita.generating.function import COMPILE_FLAGS, check_lengths, place_rows
from partita.generating.models import open_model
from partita.generating.prompts import as_chat, prompt_of, tokens_of

Reward = Callable[[Any, str], float]
IGNORED, LENGTH_GRANULE = -100, 16
# Keeps the advantages of a group whose rewards are all equal at zero.
DEVIATION_FLOOR = 1e-4
TRAINING_FLAGS = (
    "beta",
    "optimizer",
    "lora",
    "lora_rank",
    "lora_alpha",
    "freeze",
    "train",
    "optimizer_precision",
)


def advantages_of(rewards: Sequence[float], group: int) -> list[float]:
    groups = [rewards[first : first + group] for first in range(0, len(rewards), group)]
    return [(each - fmean(own)) / (stdev(own) + DEVIATION_FLOOR) for own in groups for each in own]


def checked(reward: object, number: int) -> float:
    try:
        value = float(reward)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        value = math.nan
    if not math.isfinite(value):
        raise InputError(f"the reward for prompt {number} is {reward!r}, and not a finite number")
    return value


def learn(
    live: Live, name: str, rows: list[list[int]], answers: list[list[int]], advantages: list[float]
) -> dict[str, Any]:
    pairs = list(zip(rows, answers, strict=True))
    width = max(len(row) + len(answer) for row, answer in pairs)
    tokens = [(row + answer + [0] * width)[:width] for row, answer in pairs]
    labels = [([IGNORED] * len(row) + answer + [IGNORED] * width)[:width] for row, answer in pairs]
    return live.train({name: tokens, "labels": labels, "advantages": advantages}, pad_token="none")


def grpo(
    model: FilePath,
    prompts: Sequence[Any],
    reward: Reward,
    *,
    steps: int,
    batch: int = 16,
    group: int = 4,
    max_new_tokens: int = 64,
    seed: int = 0,
    tokenizer: str | None = None,
    on_step: Callable[[dict[str, Any]], object] = print,
    **flags: Any,
) -> Run:
    """Each step samples `group` answers to each of `batch / group` prompts, and trains on them.

    `model` and `prompts` are as for `generate`. `reward(prompt, answer)` gets one of `prompts` and
    the text of an answer. `on_step` gets each step's metrics, with its mean `reward`. `flags` are
    those of `compile` and of `run`. With `out`, the same call resumes.
    """
    if group < 2 or batch % group != 0:
        raise InputError(f"group= is {group}, and must be at least 2 and divide batch={batch}")
    if not prompts or isinstance(prompts, str):
        raise InputError("grpo needs a list of prompts")
    source = open_model(os.fspath(model), tokenizer)
    parsed = [prompt_of(each, f"prompt {number}") for number, each in enumerate(prompts)]
    if source.tokenizer.has_template:
        parsed = [as_chat(each, None) for each in parsed]
    encoded = [tokens_of(each, source.tokenizer) for each in parsed]

    job = {name: flags.pop(name) for name in COMPILE_FLAGS + TRAINING_FLAGS if name in flags}
    length = max(map(len, encoded)) + max_new_tokens
    if isinstance(symbol := source.lengths[source.prompt_input], str):
        job["dim"] = {symbol: length + -length % LENGTH_GRANULE} | job.get("dim", {})
    check_lengths(source, parsed, encoded, job.get("dim", {}))
    program = compile(source.path, loss="grpo", batch=batch, **job)
    sampling = {"temperature": 1, "max_new_tokens": max_new_tokens}
    if not source.config:
        sampling["stop_token"] = source.tokenizer.tokenizer.eos_token_id

    numbers, per_step = range(len(prompts)), batch // group
    epochs = (random.Random(f"{seed} {epoch}").sample(numbers, len(numbers)) for epoch in count())
    with start(program, steps=steps, seed=seed, **flags) as live:
        order = islice(chain.from_iterable(epochs), live.step * per_step, None)
        while live.step < steps:
            asked = [number for number in islice(order, per_step) for _ in range(group)]
            rows = [encoded[number] for number in asked]
            found = live.generate(place_rows(source.prompt_input, rows), **sampling)["tokens"]
            answers = [row[row >= 0].tolist() for row in found]
            texts = source.tokenizer.tokenizer.batch_decode(answers, skip_special_tokens=True)
            rewards = [
                checked(reward(prompts[n], text), n) for n, text in zip(asked, texts, strict=True)
            ]
            metrics = learn(live, source.prompt_input, rows, answers, advantages_of(rewards, group))
            on_step(metrics | {"reward": fmean(rewards)})
    return live.run
