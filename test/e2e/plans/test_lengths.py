"""With several lengths, each batch runs at the shortest that holds it, with the same result."""

import json

import numpy as np
import pytest
import torch
import zoo
from commands import EMULATED, partita
from safetensors.torch import save_file
from torch import nn
from workloads import BATCH, IGNORED, POSITIONS, SAMPLES, Workload, random_tokens, workload

# The rows of the three batches fit 4, 12 and 8 positions.
LENGTHS = torch.tensor([4, 11, 5]).repeat_interleave(BATCH) - torch.arange(SAMPLES) % 3
MASK = torch.arange(POSITIONS) < LENGTHS[:, None]
SEVERAL, ONE = ["--dim", f"seq=4,8,{POSITIONS}"], ["--dim", f"seq={POSITIONS}"]


@workload
def dropout_at_any_length():
    layers = (nn.Sequential(nn.Linear(16, 16), nn.Dropout(0.3), nn.Tanh()) for _ in range(3))
    module = nn.Sequential(nn.Embedding(29, 16), *layers, nn.Linear(16, 29))
    return Workload(
        module, {"tokens": random_tokens(29)}, "causal-lm", training=True, any_length=True
    )


def lengths_run(folder):
    """By the names of the functions in the first rank's trace."""
    events = json.loads((folder / "trace.json").read_text())["traceEvents"]
    names = [event["name"] for event in events if event["pid"] == 1]
    return {length for length in (4, 8) if any(f".{length}" in name for name in names)}


def check_training(job, data, strategy, *flags):
    job_flags = ["--batch", BATCH, "--loss", job.workload.loss, *flags]
    one = job.compile("dp=1", *job_flags, *ONE).train(data, 3)
    several = job.compile(strategy, *job_flags, *SEVERAL).train(data, 3, "--trace")
    for metric in ("loss", "grad_norm"):
        np.testing.assert_allclose(several.metric(metric), one.metric(metric), rtol=2e-5)
    assert lengths_run(several.folder) == {4, 8}


@pytest.mark.parametrize(
    ("name", "strategy", "flags"),
    [
        ("gpt2", "pp=2,micro-batch=2,schedule=zero-bubble,recompute=full", []),
        ("llama", "cp=2,tp=2,zero=3", []),
        ("dropout_at_any_length", "dp=2,zero=1,micro-batch=2", EMULATED),
    ],
)
def test_rows_end_at_their_last_label(make_job, name, strategy, flags):
    job = make_job(name)
    tokens, data = job.workload.inputs["tokens"], job.scratch / "data.safetensors"
    save_file({"tokens": tokens, "labels": tokens.where(MASK, IGNORED)}, data)
    check_training(job, data, strategy, *flags)


def test_an_encoder_trains_and_infers_by_its_mask(tmp_path):
    job = zoo.make_job("roberta", "torchscript", tmp_path)
    tokens, data = random_tokens(60) + 3, tmp_path / "padded.safetensors"
    inputs = {"input_ids": tokens.where(MASK, 1), "attention_mask": MASK.long()}
    save_file(inputs | {"labels": tokens.where(MASK, IGNORED)}, data)
    check_training(job, data, "dp=2")
    one, several = (
        job.compile("dp=1", "--batch", BATCH, *sizes).infer(data)["logits"]
        for sizes in (ONE, SEVERAL)
    )
    np.testing.assert_allclose(several[MASK], one[MASK], atol=1e-5)
    assert not several[:BATCH, 4:].any()


@pytest.mark.parametrize(
    ("name", "flags", "complaint"),
    [
        ("dropout_at_any_length", SEVERAL, "would see their padding"),
        ("llama", [*SEVERAL, "--loss", "mse"], "'labels' has that size"),
        ("llama", [*SEVERAL, "--loss", "causal-lm", "--precision", "fp8"], "cannot go with"),
        ("llama", ["--dim", "seq=1,8"], "of 2 or more each"),
        ("llama", ["--dim", "seq=4,,8"], "is not NAME=N"),
    ],
)
def test_lengths_that_would_change_the_result_are_refused(make_job, name, flags, complaint):
    said = partita("plan", make_job(name).model, "--batch", BATCH, *flags, status=2).stderr
    assert complaint in said
