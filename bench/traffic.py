"""Counts a GPU step's launches and bytes, against those of its library calls and optimizer alone.

Nothing runs: both are read from compiled programs.
"""

import argparse
import json
import tempfile
from dataclasses import astuple, dataclass
from pathlib import Path

import transformers

from bench.measuring import print_table
from partita.api import tool
from partita.huggingface.importing import import_model
from partita.huggingface.tasks import Request

HALF, SINGLE = 2, 4
# The norm reads a gradient, and AdamW reads it again. It reads and writes the weight and two
# moments, and writes the half-precision copy.
OPTIMIZER_BYTES = 8 * SINGLE + HALF


@dataclass(frozen=True)
class Count:
    launches: int = 0
    bytes: int = 0

    def plus(self, other: "Count", times: int = 1) -> "Count":
        return Count(self.launches + times * other.launches, self.bytes + times * other.bytes)


def least_for_matmul(tokens: int, inputs: int, outputs: int) -> Count:
    """The product, its two gradients, and its weight's update."""
    weights = inputs * outputs * (2 * HALF + SINGLE + OPTIMIZER_BYTES)
    return Count(3, 3 * HALF * tokens * (inputs + outputs) + weights)


def least_for_layer(tokens: int, width: int, key_width: int, up: int, down: int) -> Count:
    """Matmuls that share an input count as one."""
    count = Count(2, 6 * HALF * tokens * (width + key_width))
    for sizes in ((width, width + 2 * key_width), (width, width), (width, up), (down, width)):
        count = count.plus(least_for_matmul(tokens, *sizes))
    return count


def compiled(config: transformers.PreTrainedConfig, batch: int, positions: int) -> Count:
    with tempfile.TemporaryDirectory() as folder:
        config.save_pretrained(folder)
        model = Path(folder, "model.onnx")
        import_model(Request(folder, task="causal-lm", weights=False), model)
        job = f"--loss=causal-lm --batch={batch} --dim=seq={positions} --precision=bf16 --json"
        pins = f"--cluster=1xH100-80GB --strategy=micro-batch={batch},recompute=none,offload=none"
        plan = json.loads(tool.ask("plan", str(model), *job.split(), *pins.split()))
    return Count(plan["launches"], plan["bytes_moved"])


def gpt2_step() -> tuple[Count, Count]:
    config, batch, positions = transformers.GPT2Config(), 8, 1024
    tokens, width = batch * positions, config.n_embd
    layer = least_for_layer(tokens, width, width, 4 * width, 4 * width)
    # The loss turns the logits into their gradient, and the optimizer takes two launches.
    rest = Count(3, 2 * HALF * tokens * config.vocab_size)
    head = least_for_matmul(tokens, width, config.vocab_size)
    return compiled(config, batch, positions), head.plus(rest).plus(layer, config.n_layer)


def llama_layer() -> tuple[Count, Count]:
    width, key_heads, heads, inner, positions = 4096, 8, 32, 14336, 8192

    def with_layers(layers: int) -> Count:
        sizes = {"hidden_size": width, "intermediate_size": inner, "num_hidden_layers": layers}
        sizes |= {"num_attention_heads": heads, "num_key_value_heads": key_heads}
        return compiled(transformers.LlamaConfig.from_dict(sizes), 1, positions)

    least = least_for_layer(positions, width, width // heads * key_heads, 2 * inner, inner)
    return with_layers(3).plus(with_layers(2), -1), least


def main(arguments: list[str]) -> None:
    argparse.ArgumentParser("./dev bench traffic", description=__doc__).parse_args(arguments)
    rows = []
    for name, (found, least) in (
        ("A step of GPT-2 124M with dropout, 8 x 1024", gpt2_step()),
        ("A layer of Llama-8B, 1 x 8192", llama_layer()),
    ):
        (launches, moved), (fewest, needed) = astuple(found), astuple(least)
        sizes = [f"{amount / 2**30:.1f}" for amount in (moved, needed)]
        rows.append([name, str(launches), str(fewest), *sizes, f"{moved / needed:.2f}x"])
    header = ["", "Launches", "Least", "GiB moved", "Least", "Ratio"]
    print_table("Counted in bf16, for an H100", header, rows)
