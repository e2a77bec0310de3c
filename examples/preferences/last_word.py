"""Teaches SmolLM2-135M to name the last word of a list, by DPO or by GRPO.

python last_word.py dpo
python last_word.py grpo
"""

import argparse
import json
import random
import subprocess
import tempfile
from pathlib import Path
from statistics import fmean
from typing import Any

import partita

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
WORDS = "house river green seven light bread north stone apple cloud horse paper table music"
ADAPTERS: dict[str, Any] = {"lora": "*_proj.weight", "lora_alpha": 32}


def questions(count: int) -> list[dict[str, Any]]:
    """No two are the same."""
    lists: dict[tuple[str, ...], None] = {}
    draw = random.Random(0)
    while len(lists) < count:
        lists[tuple(draw.sample(WORDS.split(), 3))] = None
    return [
        {
            "prompt": [
                {"role": "system", "content": "Be brief."},
                {"role": "user", "content": f"Which word is last: {', '.join(words)}?"},
            ],
            "chosen": words[-1],
            "rejected": draw.choice(words[:-1]),
        }
        for words in lists
    ]


def dpo(folder: Path, model: Path, steps: int) -> None:
    records = folder / "pairs.jsonl"
    records.write_text("".join(json.dumps(each) + "\n" for each in questions(320)))
    flags = ["--tokenizer", MODEL, "--held-out", "0.2", "-o", str(folder / "pairs")]
    subprocess.run(["partita", "data", records, *flags], check=True)
    program = partita.compile(model, loss="dpo", batch=8, dim={"seq": 36}, **ADAPTERS)
    data, held_out = folder / "pairs.safetensors", folder / "pairs-held-out.safetensors"
    # Before the first step, every pair is a tie.
    for until in (1, steps):
        run = partita.run(
            program, data, eval_data=held_out, out=folder / "run", steps=until, lr=3e-4
        )
    for each in run.evaluations:
        print(
            f"step {each['step']}: {each['accuracy']:.0%} of the held-out pairs are ranked rightly"
        )


def reward(question: dict[str, Any], answer: str) -> float:
    """1 if the answer names the last word, and no other of the list."""
    named = {word for word in WORDS.split() if word in answer.lower()}
    return float(named == {question["chosen"]})


def grpo(model: Path, steps: int) -> None:
    rewards = []

    def report(metrics: dict[str, Any]) -> None:
        rewards.append(metrics["reward"])
        print(f"step {metrics['step']}: reward {metrics['reward']:.2f}", flush=True)

    # Each question is asked once, so every reward is earned on a new one.
    flags = {"group": 8, "max_new_tokens": 4, "lr": 3e-4, "on_step": report, **ADAPTERS}
    partita.grpo(model, questions(2 * steps), reward, steps=steps, batch=16, **flags)
    print(f"first five steps: {fmean(rewards[:5]):.2f}, last five: {fmean(rewards[-5:]):.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("method", choices=("dpo", "grpo"))
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--model", type=Path, help="what partita import has made of the model")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        model = options.model or Path(scratch, "model.onnx")
        if not options.model:
            subprocess.run(["partita", "import", MODEL, "-o", model], check=True)
        if options.method == "dpo":
            dpo(Path(scratch), model, options.steps)
        else:
            grpo(model, options.steps)


if __name__ == "__main__":
    main()
