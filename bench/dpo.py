"""Times DPO on SmolLM2-135M in Partita and in TRL, in turns on the same cores and batches."""

import argparse
import json
import random
import shutil
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from bench.generation import CORES, MODELS
from bench.measuring import (
    describe_machine,
    keep_to_cores,
    measure,
    parser_for,
    print_table,
    progress,
    run_alone,
)
from bench.workloads import WORK
from devtools.environments import peers_python
from partita import Run
from partita.api.places import Place

MODEL, LR, LARGEST_GAP = MODELS["smollm2"], 1e-6, 5e-3
LAYERS = ("q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj")
# Each is one token.
WORDS = ("house", "river", "green", "walk", "seven", "light", "old", "bread", "north", "sing")


@dataclass(frozen=True)
class Outcome:
    losses: list[float]
    seconds: list[float]
    peak_bytes: int

    @property
    def step(self) -> float:
        return median(self.seconds[1:])


def write_records(path: Path, count: int, length: int) -> None:
    """With its end-of-text token, every row has `length` tokens, so that neither side pads."""
    draw = random.Random(0)

    def text(words: int) -> str:
        return "".join(f" {word}" for word in draw.choices(WORDS, k=words))

    answer = length // 2 - 1
    records = (
        {"prompt": text(length - 1 - answer), "chosen": text(answer), "rejected": text(answer)}
        for _ in range(count)
    )
    path.write_text("".join(json.dumps(record) + "\n" for record in records))


def run_trl(records: Path, *flags: object) -> Outcome:
    script = Path(__file__).with_name("trl_dpo.py")
    said, peak = run_alone(peers_python(), script, MODEL, records, "--lr", LR, *flags)
    line = next(line for line in said.splitlines() if line.startswith('{"losses"'))
    return Outcome(**json.loads(line), peak_bytes=peak)


def run_partita(folder: Path, steps: int) -> Outcome:
    shutil.rmtree(folder / "run", ignore_errors=True)
    recipe = ["--steps", steps, "--lr", LR, "--weight-decay", 0, "--no-shuffle"]
    places = ["--data", folder / "pairs.safetensors", "--out", folder / "run"]
    _, peak = run_alone(folder / "train", *places, *recipe)
    run = Run(Place(folder / "run"))
    return Outcome(run.losses, [step["seconds"] for step in run.metrics], peak)


def race(kind: str, model: Path, folder: Path, options: argparse.Namespace) -> list[str]:
    own = [f"--lora=*.{name}.weight" for name in LAYERS] if kind == "lora" else []
    sizes = ["--batch", options.batch, "--dim", f"seq={options.length}", "--ranks", 1]
    measure("partita", "compile", model, "--loss", "dpo", *sizes, *own, "-o", folder / "train")
    flags = ["--batch", options.batch, "--steps", options.steps]
    flags += ["--lora", *LAYERS] if own else []
    turns = [
        (run_trl(folder / "pairs.jsonl", *flags), run_partita(folder, options.steps))
        for _ in range(options.rounds)
    ]
    theirs, ours = turns[-1]
    # The two draw other adapters, so under LoRA only their first losses are the same.
    gaps = [abs(a - b) for a, b in zip(theirs.losses, ours.losses, strict=True)]
    if (gap := gaps[0] if own else max(gaps)) > LARGEST_GAP:
        sys.exit(f"bench: Partita's losses are {ours.losses}, and TRL's {theirs.losses}")
    ratios = [trl.step / partita.step for trl, partita in turns]
    return [
        kind,
        *(f"{median(each.step for each in side):.2f}" for side in zip(*turns, strict=True)),
        f"{median(ratios):.2f}x ({min(ratios):.2f}-{max(ratios):.2f})",
        *(f"{each.peak_bytes >> 20}" for each in (theirs, ours)),
        f"{gap:.0e}",
    ]


def main(arguments: list[str]) -> None:
    parser = parser_for("dpo", __doc__)
    add = parser.add_argument
    add("--kinds", nargs="+", choices=("full", "lora"), default=["full", "lora"], help="of tuning")
    add("--batch", type=int, default=4, help="pairs in a step")
    add("--length", type=int, default=128, help="tokens of a prompt and one answer")
    add("--steps", type=int, default=4, help="of each run, whose first is left out")
    add("--rounds", type=int, default=3, help="runs of each side")
    options = parser.parse_args(arguments)
    if min(options.batch, options.rounds, options.steps - 1, options.length - 3) < 1:
        parser.error("it takes a pair, a round, 2 steps and 4 tokens at least")
    keep_to_cores(CORES)
    WORK.mkdir(parents=True, exist_ok=True)
    if not (model := WORK / "dpo-smollm2.onnx").exists():
        progress("importing the model")
        measure("partita", "import", MODEL, "-o", model)
    with tempfile.TemporaryDirectory(dir=WORK) as scratch:
        records = Path(scratch, "pairs.jsonl")
        write_records(records, options.batch * options.steps, options.length)
        flags = ["--tokenizer", MODEL, "--no-template", "-o", records.with_suffix("")]
        measure("partita", "data", records, *flags)
        rows = [race(kind, model, Path(scratch), options) for kind in options.kinds]
    title = f"fp32; {options.batch} pairs of {options.length} tokens on {describe_machine()}"
    header = ["Tuning", "TRL (s)", "Partita (s)", "Speed", "TRL (MiB)", "Partita (MiB)", "Loss gap"]
    print_table(title, header, rows)
