"""Frozen weights and moments that are stored in fewer bits than they are computed with."""

import copy
import shutil
from dataclasses import replace

import numpy as np
import pytest
import reference
import torch
from adapting import Methods, adapt
from commands import EMULATED, Training, compile_program, partita, run
from reference import ADAMW, assert_same_output, assert_same_training
from safetensors.torch import load_file, save_file
from saved_models import save_chat_model
from torch import nn
from workloads import BATCH, SAMPLES, STEPS, Workload, workload

from devtools.environments import peers_python

# From the appendix of the QLoRA paper.
NF4 = torch.tensor(
    [
        *(-1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453),
        *(-0.28444138169288635, -0.18477343022823334, -0.09105003625154495, 0.0),
        *(0.07958029955625534, 0.16093020141124725, 0.24611230194568634, 0.33791524171829224),
        *(0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1.0),
    ]
)
METHODS = Methods(lora=("*.weight",))
ROUND_TRIP = """
import sys
from bitsandbytes.functional import dequantize_4bit, quantize_4bit
from safetensors.torch import load_file, save_file
pair = quantize_4bit(load_file(sys.argv[1])["weight"], blocksize=64, quant_type="nf4")
save_file({"weight": dequantize_4bit(*pair)}, sys.argv[1])
"""


@workload
def wide_layers():
    layers = [nn.Linear(128, 128), nn.Tanh(), nn.Linear(128, 128), nn.Tanh(), nn.Linear(128, 6)]
    inputs, labels = {"x": torch.randn(SAMPLES, 128)}, torch.randint(6, (SAMPLES,))
    return Workload(nn.Sequential(*layers), inputs, "cross-entropy", labels, training=True)


def rounded(weight, storage):
    if storage == "bf16":
        return weight.bfloat16().float()
    blocks = weight.reshape(-1, 64)
    scales = blocks.abs().amax(1, keepdim=True)
    levels = NF4 if storage == "nf4" else torch.arange(-127, 128) / 127
    nearest = ((blocks / scales)[..., None] - levels).abs().argmin(-1)
    return (levels[nearest] * scales).view_as(weight)


def with_rounded_weights(workload, storage):
    module = copy.deepcopy(workload.module)
    for layer in module[::2]:
        layer.weight.data = rounded(layer.weight.data, storage)
    return replace(workload, module=module)


def saved(training, name="weights"):
    return load_file(max(training.folder.glob("checkpoint-*")) / f"{name}.safetensors")


@pytest.fixture(scope="module")
def job(make_job):
    return make_job("wide_layers")


@pytest.mark.parametrize(
    ("storage", "strategy", "target"),
    [
        ("nf4", "dp=2,zero=3,tp=2", []),
        ("int8", "pp=2,micro-batch=4", []),
        ("nf4", "dp=1", EMULATED),
    ],
)
def test_lora_follows_pytorch_on_the_expanded_weights(job, storage, strategy, target):
    flags = [*METHODS.flags(), "--frozen-precision", storage, *target]
    program = job.compile_training(strategy, ADAMW, *flags)
    start = saved(program.train(job.data, 0, "--seed", 1))
    expected = reference.train(
        adapt(with_rounded_weights(job.workload, storage), METHODS, start), ADAMW
    )
    assert_same_training(job.run_training(program), expected)


@pytest.mark.parametrize(("storage", "bits"), [("bf16", 16), ("nf4", 4.5)])
def test_inference_has_the_expanded_weights_from_a_smaller_file(job, storage, bits):
    program = job.compile("tp=2", *job.size_flags(), "--frozen-precision", storage)
    module = with_rounded_weights(job.workload, storage).module
    expected = reference.predict(module, job.workload.inputs)
    assert_same_output(program.infer(job.data)["output"], expected)
    stored = load_file(f"{program.path}.weights")
    del stored["0.weight#sample"]
    size = sum(tensor.nbytes for name, tensor in stored.items() if name.startswith("0.weight"))
    assert size == 128 * 128 * bits / 8


def test_other_weights_are_encoded_as_they_are_read(job, tmp_path):
    other = copy.deepcopy(job.workload.module)
    other[0].weight.data = other[0].weight.data.flip(0)
    save_file(other.state_dict(), tmp_path / "other.safetensors")
    program = job.compile("tp=2", *job.size_flags(), "--frozen-precision", "nf4")
    module = with_rounded_weights(replace(job.workload, module=other), "nf4").module
    found = program.infer(job.data, "--weights", tmp_path / "other.safetensors")["output"]
    assert_same_output(found, reference.predict(module, job.workload.inputs))


@pytest.mark.slow
def test_nf4_has_the_values_of_bitsandbytes(tmp_path):
    """Under the identity matrix, a layer gives its weight."""
    layer, file = nn.Linear(256, 96, bias=False), tmp_path / "weight.safetensors"
    save_file(layer.state_dict(), file)
    run(peers_python(), "-c", ROUND_TRIP, file)
    torch.onnx.export(
        layer, torch.eye(256), tmp_path / "model.onnx", input_names=["x"], dynamo=False
    )
    save_file({"x": torch.eye(256)}, tmp_path / "data.safetensors")
    program = compile_program(tmp_path / "model.onnx", tmp_path, "dp=1", "--frozen-precision=nf4")
    (found,) = program.infer(tmp_path / "data.safetensors").values()
    np.testing.assert_array_equal(found.T, load_file(file)["weight"])


@pytest.mark.parametrize("storage", ["bf16", "int8"])
def test_small_moments_resume_under_another_plan(job, storage, tmp_path):
    one, split = (
        job.compile_training(strategy, ADAMW, "--optimizer-precision", storage)
        for strategy in ("dp=1", "dp=2,zero=1,tp=2")
    )
    whole, begun = job.run_training(one), one.train(job.data, 1, "--seed", 1, *ADAMW.flags())
    shutil.copytree(begun.folder, tmp_path / "run")
    split.launch("--data", job.data, "--out", tmp_path / "run", "--steps", STEPS)
    assert_same_training(Training(tmp_path / "run"), whole, 2e-4)
    assert_same_training(whole, job.expected(), 2e-2)
    weights, moments = (
        sum(tensor.nbytes for tensor in saved(whole, name).values())
        for name in ("weights", "optimizer")
    )
    assert moments / weights == pytest.approx({"bf16": 1, "int8": 0.53}[storage], abs=0.03)


def test_a_bf16_model_in_shards_stays_bf16(tmp_path):
    model = save_chat_model(tmp_path / "full").bfloat16()
    model.save_pretrained(tmp_path / "shards", max_shard_size="6KB")
    assert len(list((tmp_path / "shards").glob("*.safetensors"))) > 1
    partita("import", tmp_path / "shards", "-o", tmp_path / "model.onnx")
    tokens = torch.randint(100, (BATCH, 8))
    save_file({"input_ids": tokens}, data := tmp_path / "data.safetensors")
    flags = ["--batch", BATCH, "--dim", "seq=8", "--loss", "causal-lm"]
    program = compile_program(tmp_path / "model.onnx", tmp_path, "dp=1", *flags)
    assert load_file(f"{program.path}.weights")["lm_head.weight"].dtype == torch.bfloat16

    training = program.train(data, 1, "--weights", tmp_path / "shards", "--lr", 0)
    partita("export", training.folder, "--model", tmp_path / "model.onnx", "-o", tmp_path / "out")
    exported = load_file(tmp_path / "out/model.safetensors")
    torch.testing.assert_close(exported, dict(model.state_dict()), rtol=0, atol=0)
    loss = model.float()(tokens, labels=tokens).loss.item()
    assert training.metric("loss")[0] == pytest.approx(loss, rel=1e-3)


def test_without_a_frozen_weight_there_is_nothing_to_store(job):
    said = partita("plan", job.model, *job.training_flags(), "--frozen-precision=nf4", status=2)
    assert "--lora or --freeze" in said.stderr
