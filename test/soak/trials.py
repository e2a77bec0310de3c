"""What the long trials share: a tiny model with dropout, and jobs whose ranks can be found."""

import json
import os
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
from safetensors.numpy import save_file

from devtools.local_ranks import CROWDED_VARIABLES

WIDTH, CLASSES, SAMPLES = 32, 5, 1001
PATIENCE_SECONDS = 120
MODEL = f"""
<ir_version: 9, opset_import: ["" : 17]>
tiny (float[batch, {WIDTH}] x) => (float[batch, {CLASSES}] y)
<float ratio = {{0.2}}, bool on = {{1}}> {{
  a = MatMul(x, first)
  b = Tanh(a)
  c = Dropout(b, ratio, on)
  d = MatMul(c, second)
  e = Tanh(d)
  y = MatMul(e, head)
}}"""


def prepare(folder: Path, strategy: str) -> None:
    """Writes the program `train`, and the data `data` and `held-out`."""
    random = np.random.default_rng(0)
    model = onnx.parser.parse_model(MODEL)
    for name, columns in (("first", WIDTH), ("second", WIDTH), ("head", CLASSES)):
        values = random.normal(0, 0.2, (WIDTH, columns)).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    onnx.save(model, folder / "tiny.onnx")
    for name, count in (("data", SAMPLES), ("held-out", 37)):
        x = random.normal(size=(count, WIDTH)).astype(np.float32)
        save_file({"x": x, "labels": x[:, :CLASSES].argmax(1)}, folder / name)
    job = ["--loss", "cross-entropy", "--batch", "8", "--strategy", strategy]
    subprocess.run(["partita", "compile", "tiny.onnx", *job, "-o", "train"], cwd=folder, check=True)


def start(folder: Path, command: list[str]) -> subprocess.Popen[bytes]:
    """Its errors go to the file `errors`."""
    with (folder / "errors").open("w") as errors:
        quiet, variables = subprocess.DEVNULL, os.environ | CROWDED_VARIABLES
        return subprocess.Popen(
            command, cwd=folder, env=variables, stdin=quiet, stdout=quiet, stderr=errors
        )


def ranks_of(folder: Path) -> list[int]:
    """The processes that run the folder's own program."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if (process / "exe").readlink() == folder.resolve() / "train":
                found.append(int(process.name))
    return sorted(found)


def wait_until(job: subprocess.Popen[bytes], holds: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not holds():
        if job.poll() is not None or time.monotonic() > deadline:
            job.terminate()
            raise RuntimeError(f"the job has ended or stalled, with status {job.returncode}")
        time.sleep(0.01)


def steps_logged(run: Path) -> int:
    log = run / "metrics.jsonl"
    return log.read_bytes().count(b"\n") if log.exists() else 0


def results_of(run: Path) -> dict[str, object]:
    """All that must not depend on how the run got there."""
    lines = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    files = [*run.glob("checkpoint-*/*"), *run.glob("best/*"), *run.glob("evaluations.jsonl")]
    contents = {str(file.relative_to(run)): file.read_bytes() for file in files}
    return {"metrics": [line | {"seconds": 0} for line in lines], **contents}
