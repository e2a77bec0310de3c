"""Samples are dealt to ranks by their length, but only where their order reaches no result."""

import re

import pytest
import torch
from commands import partita
from reference import assert_same_output, predict
from torch import nn
from workloads import POSITIONS, SAMPLES, Workload, random_tokens, workload

MIXERS = {
    "alone": lambda x: x,
    "centred": lambda x: x - x.mean(0),
    "compared": lambda x: (x @ x.T).tanh() @ x / 8,
    "dropped": lambda x: nn.functional.dropout(x, 0.5),
    "numbered": lambda x: x * torch.arange(x.shape[0])[:, None],
    "flipped": lambda x: x + x.flip(0),
    "summed": lambda x: x.cumsum(0),
    "first": lambda x: x - x[0],
    "grouped": lambda x: (x.reshape(-1, 2, 12) - x.reshape(-1, 2, 12).mean(1, True)).flatten(0, 1),
}
SYMMETRIC = {"alone", "centred", "compared"}


class Encoder(nn.Module):
    def __init__(self, mix):
        super().__init__()
        self.table, self.layer, self.mix = nn.Embedding(30, 16), nn.Linear(16, 12), mix

    def forward(self, input_ids, attention_mask):
        hidden = self.layer(self.table(input_ids).tanh())
        return self.mix((hidden * attention_mask[..., None]).mean(1))


def register(name):
    def create():
        mask = torch.arange(POSITIONS) < torch.randint(1, POSITIONS + 1, (SAMPLES, 1))
        inputs = {"input_ids": random_tokens(30), "attention_mask": mask.long()}
        labels = torch.randn(SAMPLES, 12)
        return Workload(Encoder(MIXERS[name]), inputs, "mse", labels, training=name == "dropped")

    create.__name__ = f"samples_{name}"
    workload(create)


for mixer in MIXERS:
    register(mixer)


@pytest.mark.parametrize("name", MIXERS)
def test_the_compiler_finds_whether_the_order_counts(make_job, name, tmp_path):
    job = make_job(f"samples_{name}")
    flags = [*job.training_flags(), "--strategy", "dp=1", "--emit=source"]
    partita("compile", job.model, *flags, "-o", tmp_path / "out")
    source = (tmp_path / "out/model.cpp").read_text()
    (said,) = re.findall(r"\.sequence = .*(true|false)\},", source)
    assert (said == "true") == (name in SYMMETRIC)


@pytest.mark.parametrize(
    ("name", "strategy"), [("alone", "dp=2,micro-batch=2"), ("compared", "dp=2")]
)
def test_a_batch_that_is_dealt_by_length_trains_as_in_order(make_job, name, strategy):
    make_job(f"samples_{name}").check_training(strategy)


def test_outputs_keep_the_order_of_the_data(make_job):
    job = make_job("samples_alone")
    # The last batch is ragged.
    outputs = job.compile("dp=2,micro-batch=5", "--batch", 20).infer(job.data)
    assert_same_output(outputs["output"], predict(job.workload.module, job.workload.inputs))
