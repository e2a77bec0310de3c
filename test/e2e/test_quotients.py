"""A quotient that is rounded is exact, although other divisions become multiplications."""

import numpy as np
import onnx
import onnx.parser
from commands import compile_program
from safetensors.numpy import save_file

# In float32, 41 * (1 / 41) is below 1, and 21 * (1 / 7) is above 3.
MODEL = """
<ir_version: 9, opset_import: ["": 20]>
quotients (float[batch, 6] x) => (float[batch, 6] down, float[batch, 6] up, int64[batch, 6] whole) {
    large = Constant<value = float {41.0}>()
    small = Constant<value = float {7.0}>()
    by_large = Div(x, large)
    by_small = Div(x, small)
    down = Floor(by_large)
    up = Ceil(by_small)
    whole = Cast<to = 7>(by_large)
}
"""


def test_a_multiple_of_the_divisor_rounds_to_its_quotient(tmp_path):
    model, data = tmp_path / "model.onnx", tmp_path / "data.safetensors"
    x = np.outer([7, 41], np.arange(1, 7)).astype(np.float32)
    onnx.save(onnx.parser.parse_model(MODEL), model)
    save_file({"x": x}, data)
    found = compile_program(model, tmp_path / "built", "dp=1", "--batch", 2).infer(data)
    np.testing.assert_array_equal(found["down"], x // 41)
    np.testing.assert_array_equal(found["up"], np.ceil(x / 7))
    np.testing.assert_array_equal(found["whole"], x // 41)
