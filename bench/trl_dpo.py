"""Trains with TRL's DPOTrainer, and prints each step's loss and seconds as one line of JSON."""

import argparse
import json
import tempfile
import time
from itertools import pairwise
from pathlib import Path
from typing import Any

import datasets
import peft
import transformers
import trl


class Steps(transformers.TrainerCallback):
    def __init__(self) -> None:
        self.losses: list[float] = []
        self.times = [time.perf_counter()]

    def on_log(self, *_: Any, logs: Any = None, **__: Any) -> None:
        if "loss" in logs:
            self.losses.append(logs["loss"])
            self.times.append(time.perf_counter())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("model", help="a folder, with its tokenizer")
    add("records", type=Path, help="JSON Lines of prompt, chosen and rejected")
    add("--batch", type=int, required=True)
    add("--steps", type=int, required=True)
    add("--lr", type=float, required=True)
    add("--optim", default="adamw_torch_fused")
    add("--lora", nargs="*", help="the layers that get adapters of rank 8")
    add("--checkpointing", action="store_true", help="recompute activations")
    options = parser.parse_args()
    steps = Steps()
    with tempfile.TemporaryDirectory() as folder:
        config = trl.DPOConfig(
            folder,
            per_device_train_batch_size=options.batch,
            max_steps=options.steps,
            learning_rate=options.lr,
            optim=options.optim,
            gradient_checkpointing=options.checkpointing,
            lr_scheduler_type="constant",
            max_grad_norm=0,
            train_sampling_strategy="sequential",
            use_cpu=True,
            bf16=False,
            logging_steps=1,
            save_strategy="no",
            report_to=[],
            disable_tqdm=True,
        )
        records = list(map(json.loads, options.records.read_text().splitlines()))
        adapters = peft.LoraConfig(r=8, lora_alpha=8, target_modules=options.lora)
        # TRL means to turn dropout off, but misses that of Llama's attention.
        model = transformers.AutoModelForCausalLM.from_pretrained(
            options.model, dtype="float32", attention_dropout=0.0
        )
        trl.DPOTrainer(
            model,
            args=config,
            train_dataset=datasets.Dataset.from_list(records),
            peft_config=adapters if options.lora else None,
            callbacks=[steps],
        ).train()
    seconds = [end - start for start, end in pairwise(steps.times)]
    print(json.dumps({"losses": steps.losses, "seconds": seconds}))


if __name__ == "__main__":
    main()
