"""The models that are measured. A new one is one more entry."""

from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

from devtools.workspace import BUILD

WORK = BUILD / "bench"
# Every contestant trains with AdamW in fp32, at these settings.
RATE, DECAY = 1e-4, 0.01
# How many different batches the data holds.
BATCHES = 16


class Task(Enum):
    NEXT_TOKEN = auto()
    TEXT_CLASS = auto()
    IMAGE_CLASS = auto()


@dataclass(frozen=True)
class Workload:
    """A model of Hugging Face's, with random weights and random data."""

    name: str
    family: str
    sizes: dict[str, int]
    batch: int
    # For images, the length of a side.
    positions: int
    task: Task = Task.NEXT_TOKEN

    @property
    def folder(self) -> Path:
        return WORK / self.name

    @property
    def model(self) -> Path:
        return self.folder / "model.onnx"

    @property
    def data(self) -> Path:
        return self.folder / "data.safetensors"

    @property
    def weights(self) -> Path:
        """Under PyTorch's names."""
        return self.folder / "weights.safetensors"

    @property
    def flops(self) -> Path:
        """Holds the operations of a training step's products and convolutions, less attention's."""
        return self.folder / "flops.txt"

    @property
    def size_flags(self) -> list[object]:
        return [] if self.task is Task.IMAGE_CLASS else ["--dim", f"seq={self.positions}"]

    @property
    def loss(self) -> str:
        return "causal-lm" if self.task is Task.NEXT_TOKEN else "cross-entropy"


def gpt(layers: int, width: int, heads: int, vocabulary: int) -> dict[str, int]:
    return {"n_layer": layers, "n_embd": width, "n_head": heads, "vocab_size": vocabulary}


def llama(layers: int, width: int, heads: int, vocabulary: int) -> dict[str, int]:
    return {
        "num_hidden_layers": layers,
        "hidden_size": width,
        "intermediate_size": width * 8 // 3,
        "num_attention_heads": heads,
        "vocab_size": vocabulary,
    }


WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload("gpt2", "gpt2", gpt(12, 768, 12, 50257), batch=4, positions=128),
        Workload("small", "gpt2", gpt(4, 256, 4, 256), batch=16, positions=256),
        Workload("bert", "bert", {}, batch=8, positions=128, task=Task.TEXT_CLASS),
        Workload("resnet", "resnet", {"num_labels": 1000}, 8, 224, Task.IMAGE_CLASS),
        Workload("wide", "llama", llama(2, 768, 12, 1024), batch=4, positions=32),
        Workload("wordy", "gpt2", gpt(2, 128, 4, 16384), batch=8, positions=128),
        Workload("thin-4", "gpt2", gpt(4, 32, 4, 256), batch=8, positions=32),
        Workload("thin-40", "gpt2", gpt(40, 32, 4, 256), batch=8, positions=32),
    )
}
