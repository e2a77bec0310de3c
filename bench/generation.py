"""Times greedy generation in Partita, transformers and llama.cpp, in turns on the same cores."""

import json
import os
import re
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from bench.measuring import (
    describe_machine,
    keep_to_cores,
    measure,
    output_of,
    parser_for,
    print_table,
    progress,
)
from bench.workloads import WORK
from devtools.environments import LLAMA_CPP

CORES = 2
MODELS = {"smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct", "gpt2": "openai-community/gpt2"}
TOOK = re.compile(r"took ([\d.]+) s, and their prompts ([\d.]+) s")


@dataclass(frozen=True)
class Request:
    """Prompts of one length, each of which gets as many new tokens."""

    batch: int
    prompt: int
    answer: int


def prepare(name: str) -> Path:
    """A folder with the model in fp32, in the form that each side takes."""
    import transformers

    from partita.exporting.gguf_file import write_gguf

    folder = WORK / f"generation-{name}"
    if not (folder / "model.gguf").exists():
        progress(f"converting {name}")
        model = transformers.AutoModelForCausalLM.from_pretrained(MODELS[name], dtype="float32")
        model.save_pretrained(folder, save_original_format=False)
        transformers.AutoTokenizer.from_pretrained(MODELS[name]).save_pretrained(folder)
        measure("partita", "import", folder, "--no-dropout", "-o", folder / "model.onnx")
        write_gguf(folder, folder / "model.gguf")
    return folder


def run_transformers(model: Any, prompts: Any, request: Request) -> tuple[float, Any]:
    start = time.perf_counter()
    found = model.generate(
        prompts,
        attention_mask=prompts.new_ones(prompts.shape),
        do_sample=False,
        max_new_tokens=request.answer,
        eos_token_id=None,
    )
    return time.perf_counter() - start, found[:, request.prompt :].numpy()


def run_llama_cpp(folder: Path, request: Request) -> float:
    """The faster of its two kinds of attention."""
    sizes = ["-npl", request.batch, "-npp", request.prompt, "-ntg", request.answer]
    command = [LLAMA_CPP.ensure() / "bin/llama-batched-bench", "-m", folder / "model.gguf", *sizes]
    flags = ["-t", CORES, "-c", 256 * request.batch, "--output-format", "jsonl"]
    said = (output_of(*command, *flags, "--flash-attn", kind) for kind in ("on", "off"))
    lines = (line for text in said for line in text.splitlines() if line.startswith("{"))
    return min(float(json.loads(line)["t"]) for line in lines)


def run_partita(program: Path, data: Path, request: Request) -> tuple[float, float, Any]:
    """Gives the seconds in all, those of decoding, and the tokens."""
    from safetensors.numpy import load_file

    flags = ["--max-new-tokens", request.answer, "--stop-token", "none"]
    took = TOOK.search(output_of(program, "--data", data, "--out", data.parent, *flags))
    assert took
    tokens = load_file(data.with_name("outputs.safetensors"))["tokens"]
    return float(took[1]) + float(took[2]), float(took[1]), tokens


def read_bandwidth(size: int) -> float:
    """In bytes a second, of summing as much memory as the weights take."""
    import torch

    values, seconds = torch.ones(size // 4), []
    for _ in range(9):
        start = time.perf_counter()
        values.sum()
        seconds.append(time.perf_counter() - start)
    return size / median(seconds)


def race(name: str, request: Request, rounds: int, scratch: Path) -> list[str]:
    import torch
    import transformers
    from safetensors.torch import save_file

    folder, program, data = prepare(name), scratch / "generate", scratch / "prompts.safetensors"
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    shape, seeded = (request.batch, request.prompt), torch.Generator().manual_seed(0)
    prompts = torch.randint(100, 30000, shape, generator=seeded)
    save_file({"input_ids": prompts}, data)
    sizes = ["--batch", request.batch, "--dim", f"seq={request.prompt + request.answer}"]
    measure("partita", "compile", folder / "model.onnx", "--generate", *sizes, "-o", program)
    run_transformers(model, prompts, Request(request.batch, request.prompt, 2))
    weights, turns, shares = 4 * model.num_parameters(), [], []
    for _ in range(rounds):
        theirs, expected = run_transformers(model, prompts, request)
        own, decoding, tokens = run_partita(program, data, request)
        shares.append(weights * request.answer / decoding / read_bandwidth(weights))
        turns.append((theirs, run_llama_cpp(folder, request), own))
        if (tokens != expected).any():
            sys.exit("bench: Partita's tokens are not those of transformers")
    ratios = [[turn[peer] / turn[2] for turn in turns] for peer in (0, 1)]
    count = request.batch * request.answer
    return [
        f"{name}, {request.batch}",
        *(f"{count / median(side):.0f}" for side in zip(*turns, strict=True)),
        *(f"{median(each):.2f}x ({min(each):.2f}-{max(each):.2f})" for each in ratios),
        f"{median(shares):.0%}",
    ]


def main(arguments: list[str]) -> None:
    parser = parser_for("generation", __doc__)
    add = parser.add_argument
    add("--workloads", nargs="+", choices=MODELS, default=list(MODELS), help="models")
    add("--batches", nargs="+", type=int, default=[1, 16], help="prompts at once")
    add("--prompt", type=int, default=32, help="tokens of each prompt")
    add("--answer", type=int, default=96, help="new tokens for each")
    add("--rounds", type=int, default=3, help="runs of each side")
    options = parser.parse_args(arguments)
    if min(*options.batches, options.prompt, options.answer, options.rounds) < 1:
        parser.error("every number must be at least 1")
    keep_to_cores(CORES)
    os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"
    WORK.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=WORK) as folder:
        rows = [
            race(name, Request(batch, options.prompt, options.answer), options.rounds, Path(folder))
            for name in options.workloads
            for batch in options.batches
        ]
    title = (
        f"fp32; new tokens a second, with prompts of {options.prompt} and answers of "
        f"{options.answer}; median of {options.rounds} on {describe_machine()}"
    )
    header = ["Model, batch", "transformers", "llama.cpp", "Partita", "To transformers"]
    print_table(title, [*header, "To llama.cpp", "Of bandwidth"], rows)
