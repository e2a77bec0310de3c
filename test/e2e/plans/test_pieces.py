"""Work that is large enough to be cut into pieces: a wide head, and the collectives of `tp`."""

import pytest
import torch
from commands import partita, partita_json
from reference import ADAMW, SGD
from torch import nn
from workloads import BATCH, SAMPLES, Workload, workload

pytestmark = pytest.mark.thorough

WORDS, LENGTH = 16411, 256


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.gate, self.up = (nn.Linear(width, width, bias=False) for _ in range(2))
        self.down = nn.Linear(width, width)

    def forward(self, hidden):
        normed = self.norm(hidden)
        return hidden + self.down(self.gate(normed).tanh() * self.up(normed))


@workload
def many_words():
    """Its head is tied to its embedding."""
    module = nn.Sequential(nn.Embedding(WORDS, 8), Block(8), Block(8), nn.Linear(8, WORDS))
    module[-1].weight = module[0].weight
    return Workload(module, {"tokens": torch.randint(WORDS, (SAMPLES, LENGTH))}, "causal-lm")


@workload
def long_rows():
    rows, labels = torch.randn(2, SAMPLES, 1024, 256)
    return Workload(nn.Sequential(Block(256), Block(256)), {"rows": rows}, "mse", labels.clone())


@pytest.mark.parametrize(
    "strategy",
    [
        "dp=1,micro-batch=8",
        "dp=2,tp=2,zero=3,micro-batch=4",
        "pp=2,schedule=zero-bubble,micro-batch=4",
    ],
)
def test_a_chunked_head_trains_as_a_whole_one(make_job, strategy):
    job = make_job("many_words")
    job.check_training(strategy, SGD)
    found = partita_json("plan", job.model, *job.training_flags(SGD), "--strategy", strategy)
    pins = found["strategy"]
    logits = pins["micro-batch"] * LENGTH * WORDS * 4 / pins["tp"]
    assert found["memory"][-1]["activations"] < logits


def test_an_evaluation_of_a_chunked_head_gives_the_loss_of_the_next_step(make_job, tmp_path):
    job = make_job("many_words")
    program = job.compile_training("dp=1,micro-batch=8", SGD)
    flags = ["--lr", 0, "--no-shuffle", "--eval-data", job.data]
    training = program.train(job.data, SAMPLES // BATCH, *flags)
    assert training.metric("loss", "evaluations")[-1] == pytest.approx(
        training.metric("loss").mean(), 1e-5
    )


@pytest.mark.parametrize(("sp", "kind"), [(0, "AllReduce"), (1, "ReduceScatter")])
def test_pipelined_collectives_train_as_whole_ones(make_job, sp, kind, tmp_path):
    job, strategy = make_job("long_rows"), f"tp=2,sp={sp},micro-batch=8,recompute=none"
    target = ["--target", "cuda-emulated"]
    job.check_training(strategy, ADAMW, *target)
    flags = [*job.training_flags(), "--strategy", strategy, *target, "--emit", "source"]
    partita("compile", job.model, *flags, "-o", tmp_path / "source")
    half = BATCH * 1024 * 256 // 2 // (1 + sp)
    assert f"{kind}, ElementType::F32, {half}," in (tmp_path / "source/model.cu").read_text()
