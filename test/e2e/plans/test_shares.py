"""Faster devices take more of the batch, and the result stays the same."""

import json

import pytest
from commands import Program, partita, partita_json
from reference import assert_same_training


@pytest.mark.parametrize(
    ("name", "strategy"),
    [
        ("uneven_labels", "dp=2,zero=1,micro-batch=1"),
        ("dropout_decoder", "dp=2,zero=0,micro-batch=1"),
    ],
)
def test_unequal_shares_train_as_equal_ones(make_job, name, strategy, tmp_path):
    job, file = make_job(name), tmp_path / "plan.json"
    partita("plan", job.model, *job.training_flags(), "--strategy", strategy, "-o", file)
    file.write_text(json.dumps(json.loads(file.read_text()) | {"batch_shares": [1, 7]}))
    partita("compile", job.model, *job.training_flags(), "--plan", file, "-o", tmp_path / "train")
    assert_same_training(job.run_training(Program(tmp_path / "train", 2)), job.train("dp=1"))


def test_the_planner_gives_the_faster_device_more(make_job, tmp_path):
    job, file = make_job("gpt2"), tmp_path / "cluster.json"
    nodes = [{"device": device, "devices": 1} for device in ("T4-16GB", "H100-80GB")]
    file.write_text(json.dumps({"nodes": nodes}))
    flags = [*job.training_flags(batch=8192), "--strategy", "dp=2,zero=0,micro-batch=512"]
    plan = partita_json("plan", job.model, *flags, "--cluster", file)
    shares = dict(zip(plan["node_order"] or [0, 1], plan["batch_shares"], strict=True))
    assert shares[0] < shares[1] and sum(shares.values()) == 16
