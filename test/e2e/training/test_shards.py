"""Data in many files, and mixtures of several sources."""

import json

import numpy as np
import pytest
import torch
from commands import Training
from reference import assert_same_training
from safetensors.torch import load_file, save_file
from torch import nn
from workloads import BATCH, Workload, workload


@workload
def constant():
    """At a rate of 0, its loss is the mean square of the labels, and shows which were taken."""
    inputs, labels = {"x": torch.zeros(BATCH, 1)}, torch.zeros(BATCH, 1)
    return Workload(nn.Linear(1, 1, bias=False), inputs, "mse", labels)


def test_shards_train_as_one_file(make_job, tmp_path):
    job = make_job("classifier")
    for number, rows in enumerate([slice(5), slice(5, 6), slice(6, None)]):
        tensors = {name: tensor[rows].clone() for name, tensor in load_file(job.data).items()}
        save_file(tensors, tmp_path / f"part-{number}.safetensors")
    program = job.compile_training("dp=2")
    wanted = program.train(job.data, 5)
    for data in (tmp_path, tmp_path / "part-*"):
        assert_same_training(program.train(data, 5), wanted, 0)


def test_a_mixture_keeps_its_weights_and_its_order_under_any_plan(make_job, tmp_path):
    job, sources = make_job("constant"), []
    for name, labels, weight in (("small", torch.ones(7), 3), ("large", torch.rand(90) / 100, 1)):
        tensors = {"x": torch.zeros(len(labels), 1), "labels": labels}
        save_file(tensors, tmp_path / f"{name}.safetensors")
        sources.append({"data": f"{name}.safetensors", "weight": weight})
    (tmp_path / "mix.json").write_text(json.dumps({"sources": sources}))
    one, two = (job.compile_training(strategy) for strategy in ("dp=1", "dp=2,micro-batch=2"))
    flags = ["--data", tmp_path / "mix.json", "--lr", 0]
    one.launch(*flags, "--out", tmp_path / "whole", "--steps", 60)
    for program, steps in ((two, 17), (one, 60)):
        program.launch(*flags, "--out", tmp_path / "resumed", "--steps", steps)
    whole, resumed = (Training(tmp_path / name).metric("loss") for name in ("whole", "resumed"))
    np.testing.assert_allclose(resumed, whole, rtol=1e-6)
    assert whole.mean() == pytest.approx(0.75, abs=0.02) and len(set(whole)) > 40

    sources[0]["weight"] = 1
    (tmp_path / "mix.json").write_text(json.dumps({"sources": sources}))
    assert "--new-data" in one.launch(*flags, "--out", tmp_path / "whole", status=2).stderr


def test_the_rate_stays_between_warmup_and_decay(make_job):
    job = make_job("constant")
    flags = ["--lr", 1, "--lr-schedule", "wsd", "--warmup", 2, "--lr-decay", 4]
    rates = job.compile_training("dp=1").train(job.data, 9, *flags).metric("lr")
    np.testing.assert_allclose(rates, [0, 0.5, 1, 1, 1, 1, 0.75, 0.5, 0.25])
