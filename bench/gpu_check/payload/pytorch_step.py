"""Times a bf16 training step of a transformers model in PyTorch, and records its kernels."""

import argparse
import itertools
import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import load_file
from torch.nn import functional
from transformers.integrations.sdpa_attention import sdpa_attention_forward

PROFILED_STEPS = 8


def build_model(folder: Path, device: torch.device) -> Any:
    # Under torch.compile transformers makes a dense mask, which rules out FlashAttention. For a
    # function that it does not know it makes none, and the function then attends causally.
    transformers.AttentionInterface.register("causal", sdpa_attention_forward)
    config = transformers.AutoConfig.from_pretrained(folder)
    with device:
        model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="causal")
    return model.train()


def next_token_loss(model: Any, tokens: torch.Tensor) -> torch.Tensor:
    # Shifting the labels, not the logits, spares PyTorch a copy of its largest tensor.
    labels = functional.pad(tokens[:, 1:], (0, 1), value=-100)
    with torch.autocast(tokens.device.type, torch.bfloat16):
        logits = model(input_ids=tokens, use_cache=False).logits
        return functional.cross_entropy(logits.flatten(0, 1), labels.flatten())


def record_kernels(step: Callable[[], float], path: Path) -> None:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        for _ in range(PROFILED_STEPS):
            step()
    trace = path.with_suffix(".json")
    profiler.export_chrome_trace(str(trace))
    events = json.loads(trace.read_text())["traceEvents"]
    kernels = (event for event in events if event.get("cat") == "kernel")
    path.write_text(
        "".join(f"{1e3 * k['ts']:.0f}\t{1e3 * k['dur']:.0f}\t{k['name']}\n" for k in kernels)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="has config.json and data.safetensors")
    parser.add_argument("--out", type=Path, required=True, help="gets metrics.jsonl, kernels.tsv")
    parser.add_argument("--device", type=torch.device, required=True)
    for name in ("--batch", "--steps"):
        parser.add_argument(name, type=int, required=True)
    for name in ("--lr", "--clip"):
        parser.add_argument(name, type=float, required=True)
    parser.add_argument("--compile", action="store_true")
    options = parser.parse_args()
    print("PyTorch", torch.__version__, "and transformers", transformers.__version__, flush=True)

    model = build_model(options.model, options.device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=options.lr, fused=True)
    loss_of = torch.compile(next_token_loss) if options.compile else next_token_loss
    tokens = load_file(options.model / "data.safetensors")["input_ids"]
    batches = itertools.cycle(tokens.split(options.batch))

    def step() -> float:
        loss = loss_of(model, next(batches).to(options.device))
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), options.clip)
        optimizer.step()
        optimizer.zero_grad()
        return float(loss.item())

    options.out.mkdir()
    with (options.out / "metrics.jsonl").open("w") as metrics:
        for _ in range(options.steps):
            start = time.perf_counter()
            loss = step()
            print(json.dumps({"loss": loss, "seconds": time.perf_counter() - start}), file=metrics)
    if options.device.type == "cuda":
        record_kernels(step, options.out / "kernels.tsv")


if __name__ == "__main__":
    main()
