"""Mixtures of experts, with fixed capacity and without, under expert parallelism."""

import re

import pytest
import torch
from commands import partita, partita_json
from reference import ADAMW, assert_same_training
from torch import nn
from torch.nn import functional
from workloads import Workload, random_tokens, workload

EXPERTS, WIDTH, INNER, VOCABULARY = 4, 12, 20, 23


class Experts(nn.Module):
    def __init__(self, width=WIDTH, inner=INNER):
        super().__init__()
        self.router = nn.Linear(width, EXPERTS, bias=False)
        self.up = nn.Parameter(torch.randn(EXPERTS, 2 * inner, width) / 4)
        self.down = nn.Parameter(torch.randn(EXPERTS, width, inner) / 4)


class Dropless(Experts):
    """Gathers the weights of two experts for each token, as transformers exports Mixtral."""

    def forward(self, hidden):
        shares, chosen = self.router(hidden).softmax(-1).topk(2)
        gate, value = (self.up[chosen] @ hidden[:, :, None, :, None]).chunk(2, -2)
        answers = (self.down[chosen] @ (functional.silu(gate) * value)).squeeze(-1)
        return hidden + (shares[..., None] * answers).sum(2)


class FixedCapacity(Experts):
    """Each expert takes four tokens of a sample, and drops later ones."""

    def __init__(self, rate):
        super().__init__()
        self.dropout = nn.Dropout(rate)

    def forward(self, hidden):
        share, chosen = self.router(hidden).softmax(-1).topk(1)
        routed = (chosen == torch.arange(EXPERTS)).long()
        seats = ((routed.cumsum(1) * routed)[..., None] == torch.arange(1, 5)).to(hidden.dtype)
        seated = torch.einsum("bsec,bsh->bech", seats, hidden)
        gate, value = torch.einsum("bech,efh->becf", seated, self.up).chunk(2, -1)
        answers = torch.einsum("becf,ehf->bech", self.dropout(gate.tanh() * value), self.down)
        return hidden + share * torch.einsum("bsec,bech->bsh", seats, answers)


def mixture(layer, width=WIDTH, **export):
    layers = (layer() for _ in range(3))
    module = nn.Sequential(nn.Embedding(VOCABULARY, width), *layers, nn.Linear(width, VOCABULARY))
    return Workload(module, {"tokens": random_tokens(VOCABULARY)}, "causal-lm", **export)


@workload
def dropless():
    return mixture(Dropless)


@workload
def wide_dropless():
    """Its weights are small enough for the gradients to fit fp16."""
    created = mixture(lambda: Dropless(128, 512), 128)
    for layer in created.module[1:-1]:
        layer.up.data /= 16
        layer.down.data /= 16
    return created


@workload
def fixed_capacity():
    return mixture(lambda: FixedCapacity(0.0))


@workload
def experts_with_dropout():
    return mixture(lambda: FixedCapacity(0.3), training=True)


@pytest.mark.parametrize(
    ("name", "strategy"),
    [
        ("dropless", "tp=2,ep=1"),
        ("dropless", "dp=4,ep=2,zero=3"),
        ("dropless", "dp=2,ep=2,tp=2,pp=2,zero=1,micro-batch=2,recompute=full"),
        ("fixed_capacity", "dp=4,ep=2,zero=1"),
        ("fixed_capacity", "dp=2,ep=2,tp=2,zero=2,micro-batch=2"),
    ],
)
def test_training(make_job, name, strategy):
    make_job(name).check_training(strategy)


def test_inference(make_job):
    make_job("dropless").check_inference("dp=4,ep=2")


def test_dropout_within_experts_is_that_of_one_rank(make_job):
    job = make_job("experts_with_dropout")
    assert_same_training(job.train("dp=4,ep=2"), job.train("dp=1"))


def plan(job, *flags, status=0):
    return partita_json("plan", job.model, *job.training_flags(), *flags, status=status)


@pytest.mark.parametrize(
    ("name", "collectives"),
    [("fixed_capacity", ["all_to_all"] * 2), ("dropless", ["all_gather", "reduce_scatter"])],
)
def test_tokens_travel_to_their_experts_and_back(make_job, tmp_path, name, collectives):
    job = make_job(name)
    flags = [*job.training_flags(ADAMW), "--strategy", "dp=2,ep=2", "--emit", "mlir"]
    partita("compile", job.model, *flags, "-o", tmp_path)
    (text,) = (path.read_text() for path in tmp_path.glob("*-partition.mlir"))
    block = text.partition("func.func private @block(")[2].partition("func.func")[0]
    assert re.findall(r"dist\.(\w+) .* along .*xf32>", block) == collectives


def test_no_token_gets_a_copy_of_its_experts(make_job):
    (memory,) = plan(make_job("wide_dropless"), "--strategy", "dp=1,micro-batch=8,recompute=none")[
        "memory"
    ]
    one_layer_of_copies = memory["weights"] / 3 / EXPERTS * 2 * 8 * 12
    assert memory["activations"] < one_layer_of_copies / 4


def test_the_planner_spreads_experts_that_are_costly_to_replicate(make_job):
    pins = "dp=4,tp=1,pp=1,cp=1"
    assert (
        plan(make_job("wide_dropless"), "--cluster", "4xT4-16GB", "--strategy", pins)["strategy"][
            "ep"
        ]
        > 1
    )


@pytest.mark.parametrize(
    ("name", "strategy", "message"),
    [
        ("dropless", "dp=8,ep=8", "4 experts"),
        ("dropless", "dp=1,ep=2", "dp=1"),
        ("regressor", "dp=2,ep=2", "has none"),
    ],
)
def test_a_pin_that_cannot_be_honoured_is_refused(make_job, name, strategy, message):
    job = make_job(name)
    flags = [*job.training_flags(), "--strategy", strategy]
    assert message in partita("plan", job.model, *flags, status=2).stderr


@pytest.mark.parametrize(("name", "dropout"), [("dropless", 0), ("fixed_capacity", 0.2)])
def test_each_expert_has_adapters_and_four_bit_weights(make_job, name, dropout):
    job = make_job(name)
    flags = ["--lora", "*.up,*.down", "--lora-dropout", dropout, "--frozen-precision", "nf4"]
    one, split = (job.train(pins, ADAMW, *flags) for pins in ("dp=1", "dp=2,ep=2,micro-batch=2"))
    assert_same_training(split, one)
