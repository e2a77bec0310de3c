"""Packs the GPU check: emitted sources, expected values, and the script that runs them."""

import argparse
import json
import logging
import shutil
import subprocess
import tempfile
import warnings
from pathlib import Path
from typing import Any

import torch

from bench.gpu_check.cases import BATCH, CASES, DECAY, MODELS, RATE, STEPS, TOLERANCES, Model
from bench.gpu_check.gpt import Gpt

HERE = Path(__file__).resolve().parent
MOST_BYTES = 60_000_000
# Layers, width, heads, words and positions, and then the batch. The emulator gets a toy.
TIMED = {"cuda": ((12, 768, 12, 50257, 1024), 8), "cuda-emulated": ((1, 16, 2, 31, 8), 2)}


class Packer:
    """All programs share one copy of the runtime."""

    def __init__(self, folder: Path, scratch: Path, target: str) -> None:
        self.folder, self.scratch, self.target = folder, scratch, target

    def emit(self, name: str, model: Path, *flags: object) -> int:
        """Returns the number of ranks."""
        emitted, own = self.scratch / f"{name}-source", self.folder / "programs" / name
        command = ["partita", "compile", model / "model.onnx", *flags, "--target", self.target]
        command += ["--emit", "source", "--json", "-o", emitted]
        report = json.loads(subprocess.check_output([str(word) for word in command]))
        own.mkdir(parents=True)
        for path in (emitted / "model.cu", emitted / "model.weights", model / "data.safetensors"):
            shutil.copy(path, own)
        if not (self.folder / "runtime").exists():
            shutil.copytree(emitted / "runtime", self.folder / "runtime")
        return int(report["ranks"])

    def add_cases(self) -> dict[str, Any]:
        models = {name: build() for name, build in MODELS.items()}
        for name, model in models.items():
            model.write(self.scratch / name)
        expected = {name: model.train() for name, model in models.items()}
        cases = {}
        for name, (model_name, precision, strategy) in CASES.items():
            flags = ["--loss", models[model_name].loss, "--batch", BATCH, "--precision", precision]
            cases[name] = {
                "ranks": self.emit(name, self.scratch / model_name, *flags, "--strategy", strategy),
                "flags": ["--steps", STEPS, "--lr", RATE, "--weight-decay", DECAY, "--no-shuffle"],
                "expected": expected[model_name],
                "tolerance": TOLERANCES[precision],
            }
        return cases

    def add_timed(self) -> dict[str, Any]:
        """Its weights are left behind, and drawn when it runs."""
        sizes, batch = TIMED[self.target]
        model = self.scratch / "timed"
        # An optimised export stores the tied embedding twice, and only values could tie it again.
        Model(Gpt(*sizes), torch.randint(sizes[3], (4 * batch, sizes[4]))).write(
            model, optimize=False
        )
        (model / "model.onnx.data").unlink()
        flags = ["--loss", "causal-lm", "--batch", batch, "--precision", "bf16"]
        self.emit("timed", model, *flags, "--strategy", f"micro-batch={batch},recompute=none")
        return {"sizes": sizes, "batch": batch}

    def pack(self) -> None:
        contents: dict[str, Any] = {"version": 1, "target": self.target}
        contents |= {"cases": self.add_cases(), "timed": self.add_timed()}
        (self.folder / "contents.json").write_text(json.dumps(contents, indent=1))
        for name in ("check.py", "gpt.py", "CMakeLists.txt"):
            shutil.copy(HERE / name, self.folder)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev gpu-check", description=__doc__)
    default = HERE.parents[1] / "build" / "gpu-check.tar.gz"
    parser.add_argument("-o", dest="output", type=Path, default=default, help="the archive")
    parser.add_argument("--target", choices=TIMED, default="cuda", help="to try the check itself")
    options = parser.parse_args()
    if not options.output.parent.is_dir():
        parser.error(f"-o: the folder {options.output.parent} does not exist")
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        Packer(scratch / "gpu-check", scratch, options.target).pack()
        size = sum(path.stat().st_size for path in (scratch / "gpu-check").rglob("*"))
        if size > MOST_BYTES:
            parser.exit(1, f"error: the check takes {size:,} bytes, and may take {MOST_BYTES:,}\n")
        archive = shutil.make_archive(str(scratch / "packed"), "gztar", scratch, "gpu-check")
        shutil.move(archive, options.output)
    print(f"wrote {options.output}, {size / 1e6:.0f} MB when unpacked. On a machine with a GPU:")
    print(f"  tar xf {options.output.name} && python3 gpu-check/check.py")


if __name__ == "__main__":
    main()
