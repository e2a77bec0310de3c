"""Rows that reach no result are zeroed for the matmuls to skip, and the result stays the same."""

import re

import pytest
import torch
from commands import partita
from torch import nn
from workloads import IGNORED, POSITIONS, SAMPLES, Workload, create, random_tokens, workload


def lengths():
    return torch.randint(3, POSITIONS + 1, (SAMPLES, 1))


@workload
def short_chats():
    created = create("llama")
    places = torch.arange(POSITIONS)
    created.labels = random_tokens(80).where((places >= 2) & (places < lengths()), IGNORED)
    return created


class Pooled(nn.Module):
    def __init__(self, sees_padding):
        super().__init__()
        self.table, self.sees_padding = nn.Embedding(30, 16), sees_padding
        self.first, self.second = nn.Linear(16, 40), nn.Linear(40, 12)

    def forward(self, tokens, attention_mask):
        hidden = self.second(self.first(self.table(tokens).tanh()).tanh())
        kept = (hidden * attention_mask[..., None]).sum(1)
        return kept + hidden.mean(1) if self.sees_padding else kept


def pooled(sees_padding):
    mask = (torch.arange(POSITIONS) < lengths()).long()
    inputs = {"tokens": random_tokens(30), "attention_mask": mask}
    return Workload(Pooled(sees_padding), inputs, "mse", torch.randn(SAMPLES, 12))


@workload
def masked_sum():
    return pooled(sees_padding=False)


@workload
def mean_with_padding():
    return pooled(sees_padding=True)


@workload
def some_labelled():
    created = pooled(sees_padding=False)
    labels = torch.randint(12, (SAMPLES,)).where(torch.arange(SAMPLES) % 3 > 0, IGNORED)
    return Workload(created.module, created.inputs, "cross-entropy", labels)


@pytest.mark.parametrize(
    ("name", "masked_matmuls"),
    [
        ("short_chats", 3 * 7 + 1),
        ("masked_sum", 2),
        ("some_labelled", 2),
        ("mean_with_padding", 0),
    ],
)
def test_only_rows_that_reach_no_result_are_zeroed(make_job, name, masked_matmuls, tmp_path):
    job, strategy = make_job(name), "dp=1,micro-batch=8"
    flags = [*job.training_flags(), "--strategy", strategy, "--mlir-print-ir-after=zero-dead-rows"]
    text = partita("compile", job.model, *flags, "--emit=source", "-o", tmp_path / "out").stderr
    selected = set(re.findall(r"(%\w+) = arith.select", text))
    operands = re.findall(r'graph.contract "\S+" (%\w+), (%\w+)', text)
    assert operands and sum(not selected.isdisjoint(pair) for pair in operands) == masked_matmuls
    job.check_training(strategy)
