"""The table of pairs is true: each trains, or is refused for the reason that it gives."""

import math
import os
import re
from pathlib import Path
from tempfile import mkdtemp

import pytest
import test_experts  # noqa: F401 (It defines the workload.)
from commands import Training, partita, run

VALUES = {"--lora": "*", "--sparse": "*", "--quantize": "*", "--frozen-precision": "int8"}
# These change the first loss itself. All others can differ only from the second step on.
LOSSY = {*VALUES.keys() - {"--lora"}, "--precision bf16", "--precision fp16", "--precision fp8"}
PINS = {"zero>0": "zero=3", "recompute": "recompute=full"}
# These make another kind of job. They have tests of their own, and only their refusals are here.
JOBS = {
    "--dim seq=A,B": ["--loss", "causal-lm", "--dim", "seq=8,12"],
    "--generate": ["--loss", "grpo", "--dim", "seq=12"],
    "--update": ["--loss", "output:output", "--update", "output=*", "--dim", "seq=12"],
}


def read_pairs():
    """Gives the reason for each pair, or None if it works."""
    text = run("partita-translate", "--document-pairs", os.devnull).stdout
    reasons = dict(re.findall(r"^(\d+)\. Refused, since (.*)\.$", text, re.MULTILINE))
    pairs, columns = {}, []
    for line in text.splitlines():
        name, *cells = (cell.strip(" `*") for cell in line.strip("|").split("|"))
        if line.startswith("| |"):
            columns = cells
        elif line.startswith("| `"):
            for column, cell in zip(columns, cells, strict=True):
                if cell:
                    pairs[frozenset((name, column))] = reasons.get(cell)
    return pairs


def ordinary_pairs():
    return {pair: reason for pair, reason in read_pairs().items() if pair.isdisjoint(JOBS)}


def flags_for(pair):
    flags, pins = [], {"dp": 2, "tp": 1, "pp": 1, "cp": 1, "ep": 1, "zero": 0, "micro-batch": 2}
    for name in sorted(pair):
        if name.startswith("--"):
            flags += [name, VALUES[name]] if name in VALUES else name.split()
        else:
            key, value = PINS.get(name, name.replace(">1", "=2")).split("=")
            pins[key] = value
    if "--frozen-precision" in flags:
        flags += ["--freeze", "*.up"]
    if "dgc" in flags and "--optimizer" not in flags:
        flags += ["--optimizer", "sgd"]
    if "dgc" in flags and "--lora" in flags:
        flags += ["--lora-rank", 128]
    return [*flags, "--strategy", ",".join(f"{key}={value}" for key, value in pins.items())]


def check(job, pairs):
    assert pairs
    first_loss = job.expected().metric("loss")[0]
    for pair, reason in pairs.items():
        flags = [job.model, *job.size_flags(), "--loss", "causal-lm", *flags_for(pair)]
        if reason:
            assert reason in partita("plan", *flags, status=2).stderr
            continue
        program, out = job.scratch / "program", Path(mkdtemp(dir=job.scratch))
        partita("compile", *flags, "-o", program)
        recipe = ["--steps", 2, "--lr", 1e-4, "--no-shuffle"]
        partita("launch", program, "--data", job.data, "--out", out, *recipe)
        first, second = Training(out).metric("loss")
        assert first == pytest.approx(first_loss, rel=0.1 if pair & LOSSY else 2e-5), pair
        assert math.isfinite(second), pair


def test_each_reason_and_some_pairs_that_work(make_job):
    pairs = ordinary_pairs()
    by_reason = {reason: pair for pair, reason in pairs.items() if reason}
    working = [pair for pair, reason in pairs.items() if not reason]
    chosen = [*by_reason.values(), *working[len(working) // 4 :: len(working) // 4]]
    check(make_job("wide_dropless"), {pair: pairs[pair] for pair in chosen})


def test_the_refusals_of_other_kinds_of_job(make_job):
    model = make_job("llama").model
    for pair, reason in read_pairs().items():
        if reason and len(kinds := pair & JOBS.keys()) == 1:
            flags = [*JOBS[next(iter(kinds))], *flags_for(pair - kinds)]
            assert reason in partita("plan", model, "--batch", 8, *flags, status=2).stderr, pair


@pytest.mark.slow
@pytest.mark.parametrize("share", range(4))
def test_every_pair(make_job, share):
    check(make_job("wide_dropless"), dict(list(ordinary_pairs().items())[share::4]))
