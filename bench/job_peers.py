"""Runs a job in one of its usual tools, and prints each batch's seconds and the results as JSON."""

import json
import os
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any

import datasets
import numpy as np
import peft
import torch
import transformers
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

from bench.trl_dpo import Steps

Batch = dict[str, np.ndarray]
PUBLISHED_ONNX = ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


def save(folder: Path, name: str, task: str) -> None:
    torch.manual_seed(0)
    if task == "embedding":
        import sentence_transformers

        sentence_transformers.SentenceTransformer(name).save(str(folder / "base"))
        return
    if task == "causal-lm":
        model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype="float32")
    else:
        rates = dict.fromkeys(("dropout", "attention_dropout", "seq_classif_dropout"), 0.0)
        model = transformers.AutoModelForSequenceClassification.from_pretrained(name, **rates)
    model.save_pretrained(folder / "base")
    transformers.AutoTokenizer.from_pretrained(name).save_pretrained(folder / "base")
    if task == "causal-lm":
        config = peft.LoraConfig(
            r=8, lora_alpha=8, target_modules="all-linear", task_type="CAUSAL_LM"
        )
        peft.get_peft_model(model, config).save_pretrained(folder / "adapter")


def train(peer: str, folder: Path, tensors: Batch, batch: int, rate: float) -> Steps:
    records = [
        {
            "input_ids": tokens[:length].tolist(),
            "labels": (labels[:length] if labels.ndim else labels).tolist(),
        }
        for tokens, labels, length in zip(
            tensors["input_ids"], tensors["labels"], tensors["attention_mask"].sum(1), strict=True
        )
    ]
    steps = Steps()
    common = {
        "train_dataset": datasets.Dataset.from_list(records),
        "processing_class": transformers.AutoTokenizer.from_pretrained(folder / "base"),
        "callbacks": [steps],
    }
    settings = {
        "per_device_train_batch_size": batch,
        "num_train_epochs": 1,
        "learning_rate": rate,
        "optim": "adamw_torch_fused",
        "gradient_checkpointing": False,
        "lr_scheduler_type": "constant",
        "max_grad_norm": 0,
        "train_sampling_strategy": "sequential",
        "use_cpu": True,
        "bf16": False,
        "logging_steps": 1,
        "save_strategy": "no",
        "report_to": [],
        "disable_tqdm": True,
    }
    with tempfile.TemporaryDirectory() as out:
        if peer == "trainer":
            model = transformers.AutoModelForSequenceClassification.from_pretrained(folder / "base")
            transformers.Trainer(
                model, transformers.TrainingArguments(out, **settings), **common
            ).train()
            return steps
        import trl

        model = transformers.AutoModelForCausalLM.from_pretrained(folder / "base")
        model = peft.PeftModel.from_pretrained(model, folder / "adapter", is_trainable=True)
        config = trl.SFTConfig(out, max_length=None, padding_free=peer == "trl-packed", **settings)
        trl.SFTTrainer(model, config, **common).train()
    return steps


def load_embedder(peer: str, folder: Path) -> Callable[[Batch], Any]:
    if peer.startswith("sentence-transformers"):
        import sentence_transformers

        model = sentence_transformers.SentenceTransformer(str(folder / "base")).eval()
        model.to(torch.bfloat16 if peer.endswith("bf16") else torch.float32)
        torch.set_grad_enabled(False)

        def encode(batch: Batch) -> Any:
            found = model({name: torch.from_numpy(each) for name, each in batch.items()})
            return found["sentence_embedding"].float().numpy()

        return encode
    import onnxruntime
    from onnxruntime.transformers.optimizer import optimize_model

    # This fuses attention, which makes it a fifth faster than the file as it is published.
    if not (file := folder / "fused.onnx").exists():
        optimize_model(hf_hub_download(*PUBLISHED_ONNX)).save_model_to_file(str(file))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    session = onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])

    def embed(batch: Batch) -> Any:
        (states,) = session.run(None, batch | {"token_type_ids": np.zeros_like(batch["input_ids"])})
        sums = (batch["attention_mask"][:, None].astype(np.float32) @ states)[:, 0]
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)

    return embed


def main(peer: str, folder: str, *more: str) -> None:
    if peer == "save":
        save(Path(folder), *more)
        return
    tensors, batch = load_file(more[0]), int(more[1])
    if "labels" in tensors:
        steps = train(peer, Path(folder), tensors, batch, float(more[2]))
        times, results = steps.times, steps.losses
    else:
        embed, found = load_embedder(peer, Path(folder)), []
        times = [time.perf_counter()]
        for first in range(0, len(tensors["input_ids"]), batch):
            rows = slice(first, first + batch)
            end = tensors["attention_mask"][rows].sum(1).max()
            found.append(
                embed({name: each[rows, :end].astype(np.int64) for name, each in tensors.items()})
            )
            times.append(time.perf_counter())
        results = np.concatenate(found).tolist()
    seconds = [end - start for start, end in pairwise(times)]
    print("\n" + json.dumps({"seconds": seconds, "results": results}))


if __name__ == "__main__":
    main(*sys.argv[1:])
