"""Vision, recurrent and routed models, and unusual files, train as they do in PyTorch."""

import shutil

import onnx
import onnxruntime
import pytest
import torch
from commands import partita_json
from onnx.external_data_helper import set_external_data
from reference import SGD
from torch import nn
from torch.nn import functional
from workloads import POSITIONS, SAMPLES, Workload, workload

pytestmark = pytest.mark.thorough


class PatchClassifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.patches = nn.Conv2d(3, 8, 2, stride=2)
        self.batch_norm = nn.BatchNorm2d(8)
        self.batch_norm.running_mean.normal_()
        self.batch_norm.running_var.uniform_(0.5, 2)
        self.mix = nn.Conv2d(8, 8, 1, groups=2)
        self.group_norm = nn.GroupNorm(2, 8)
        self.head = nn.Linear(8, 5)

    def forward(self, image):
        x = self.batch_norm(self.patches(image).tanh())
        x = functional.interpolate(functional.max_pool2d(x, 2), scale_factor=1.5, mode="bilinear")
        x = functional.gelu(self.group_norm(self.mix(x)))
        return self.head(functional.adaptive_avg_pool2d(x, 1).flatten(1))


@workload
def patch_classifier():
    images = {"image": torch.randn(SAMPLES, 3, 8, 8)}
    return Workload(PatchClassifier(), images, "cross-entropy", torch.randint(5, (SAMPLES,)))


class RoutedRecurrence(nn.Module):
    """An LSTM and a GRU, and then the best two of four experts."""

    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(6, 8, batch_first=True)
        self.gru = nn.GRU(8, 8, batch_first=True)
        self.router = nn.Linear(8, 4)
        self.experts = nn.Parameter(torch.randn(4, 8, 3))

    def forward(self, steps):
        x = self.gru(self.lstm(steps)[0])[0]
        scores = self.router(x)
        best, chosen = scores.topk(2)
        gates = torch.zeros_like(scores).scatter(-1, chosen, best.softmax(-1))
        return torch.einsum("bse,bsh,ehf->bsf", gates, x, self.experts)


@workload
def routed_recurrence():
    steps = {"steps": torch.randn(SAMPLES, 4, 6)}
    return Workload(RoutedRecurrence(), steps, "mse", torch.randn(SAMPLES, 4, 3))


class BlindRows(nn.Module):
    """Attention in which the first queries see no key at all."""

    def __init__(self, hidden):
        super().__init__()
        self.hidden = hidden
        self.project = nn.Linear(6, 24)

    def forward(self, steps):
        query, key, value = self.project(steps).unflatten(-1, (3, 2, 4)).permute(2, 0, 3, 1, 4)
        seen = torch.ones(POSITIONS, POSITIONS).tril(-2) > 0
        if self.hidden == "guarded":
            return functional.scaled_dot_product_attention(query, key, value, seen)
        scores = query @ key.transpose(-1, -2) / 2
        return (scores + torch.where(seen, 0, torch.finfo(torch.float32).min)).softmax(-1) @ value


def blind_rows(hidden):
    steps = {"steps": torch.randn(SAMPLES, POSITIONS, 6)}
    return Workload(BlindRows(hidden), steps, "mse", torch.randn(SAMPLES, 2, POSITIONS, 4))


@workload
def rows_hidden_by_infinity():
    return blind_rows("guarded")


@workload
def rows_hidden_by_the_lowest_float():
    return blind_rows("lowest")


@pytest.mark.parametrize(
    ("name", "strategy"), [("patch_classifier", "dp=2,tp=2"), ("routed_recurrence", "dp=2")]
)
def test_exactly_the_parameters_train_and_export(make_job, name, strategy):
    job = make_job(name)
    expected = sum(parameter.numel() for parameter in job.workload.module.parameters())
    assert partita_json("inspect", job.model)["trainable"] == expected
    job.check_export(job.check_training(strategy, SGD), SGD)


@pytest.mark.parametrize("attention", ["fused", "plain"])
@pytest.mark.parametrize("name", ["rows_hidden_by_infinity", "rows_hidden_by_the_lowest_float"])
def test_a_row_that_sees_no_key_keeps_finite_gradients(make_job, name, attention):
    make_job(name).check_training(f"attention={attention}", SGD)


def test_a_model_that_onnxruntime_fused_trains_like_the_original(make_job, tmp_path):
    job = make_job("gpt2")
    original = job.model
    job.files = shutil.copytree(job.files, tmp_path / "fused")
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(job.model)
    onnxruntime.InferenceSession(original, options)
    assert "com.microsoft" in {node.domain for node in onnx.load(job.model).graph.node}
    job.check_training("tp=2", SGD)


def test_linked_weights_past_four_gibibytes_train_and_export(make_job, tmp_path):
    """The file is sparse, and laid out as in the Hugging Face cache."""
    job = make_job("regressor")
    model, blobs, snapshot = onnx.load(job.model), tmp_path / "blobs", tmp_path / "snapshot"
    blobs.mkdir()
    snapshot.mkdir()
    with (blobs / "weights").open("wb") as weights:
        weights.seek(2**32 + 4096)
        for tensor in model.graph.initializer:
            set_external_data(tensor, "model.data", weights.tell(), len(tensor.raw_data))
            weights.write(tensor.raw_data)
            tensor.ClearField("raw_data")
    (blobs / "graph").write_bytes(model.SerializeToString())
    (snapshot / job.model.name).symlink_to("../blobs/graph")
    (snapshot / "model.data").symlink_to("../blobs/weights")
    shutil.copy(job.data, snapshot)
    job.files = snapshot
    job.check_export(job.check_training("dp=1", SGD), SGD)
    (blobs / "weights").unlink()
