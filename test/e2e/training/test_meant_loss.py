"""A job trains the loss that was meant under every plan, or is refused."""

import numpy as np
import onnx
import pytest
from commands import compile_program, partita, partita_json
from safetensors.numpy import save_file
from written_models import Draws, write_model

LOSSES = """
    h = MatMul(x, w)  squares = Mul(h, h)  kept = Mul(squares, mask)
    total = ReduceSum<keepdims = 0>(kept)  count = ReduceSum<keepdims = 0>(mask)
    Masked = Div(total, count)  Total = Identity(total)  Plain = ReduceMean<keepdims = 0>(kept)
"""


def refusal(model, *flags):
    return partita("plan", model, "--batch", 4, *flags, status=2).stderr


@pytest.fixture
def losses(tmp_path):
    draws = Draws()
    data = {"x": draws.floats(4, 3), "mask": np.array([[1, 1], [1, 1], [1, 0], [0, 0]], "f")}
    save_file(data, tmp_path / "data")
    weight = draws.floats(3, 2)
    kept = (data["x"] @ weight) ** 2 * data["mask"]
    wanted = {"Masked": kept.sum() / 5, "Total": kept.sum(), "Plain": kept.mean()}
    return write_model(tmp_path / "model.onnx", LOSSES, data, {"w": weight}), wanted


@pytest.mark.parametrize(
    ("name", "strategy"),
    [("Masked", "dp=2"), ("Masked", "micro-batch=1"), ("Total", "dp=2,micro-batch=1")],
)
def test_the_models_own_loss_spans_the_batch(losses, tmp_path, name, strategy):
    model, wanted = losses
    program = compile_program(model, tmp_path, strategy, "--batch", 4, "--loss", f"output:{name}")
    assert program.train(tmp_path / "data", 1).metric("loss") == pytest.approx([wanted[name]])


def test_copies_of_a_fixed_batch_give_only_a_plain_mean(losses, tmp_path):
    model, wanted = losses
    proto = onnx.load(model)
    for given in proto.graph.input:
        given.type.tensor_type.shape.dim[0].dim_value = 2
    onnx.save(proto, model)
    for name in ("Masked", "Total"):
        assert "no plain mean" in refusal(model, "--loss", f"output:{name}")
    program = compile_program(model, tmp_path, "dp=2", "--batch", 4, "--loss", "output:Plain")
    assert program.train(tmp_path / "data", 1).metric("loss") == pytest.approx([wanted["Plain"]])


def test_a_batch_norm_excuses_no_other_sum_over_samples(tmp_path):
    nodes = """
        n, mean2, variance2 = BatchNormalization<training_mode = 1>(x, scale, bias, mean, variance)
        axes = Constant<value = int64[1] {0}>()  centre = ReduceMean(n, axes)  Y = Sub(n, centre)
    """
    stored = {name: Draws().floats(3) for name in ("scale", "bias", "mean", "variance")}
    model = write_model(tmp_path / "model.onnx", nodes, {"x": Draws().floats(4, 3)}, stored)
    assert "node 'centre'" in refusal(model, "--loss", "mse", "--strategy", "micro-batch=2")


def test_a_second_answer_is_not_left_untrained(tmp_path):
    nodes = "h = MatMul(x, w)  Start, End = Split<axis = 1, num_outputs = 2>(h)"
    inputs, stored = {"x": Draws().floats(4, 3)}, {"w": Draws().floats(3, 6)}
    model = write_model(tmp_path / "model.onnx", nodes, inputs, stored)
    assert "and not 'End'" in refusal(model, "--loss", "cross-entropy")
    assert partita_json("plan", model, "--batch", 4, "--loss", "cross-entropy:End")["fits"]

    nodes = "Logits = MatMul(x, w)  Shares = Softmax(Logits)"
    model = write_model(tmp_path / "model.onnx", nodes, inputs, stored)
    assert partita_json("plan", model, "--batch", 4, "--loss", "cross-entropy")["fits"]
