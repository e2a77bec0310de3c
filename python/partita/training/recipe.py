"""Chooses the flags that the user has left out."""

import math
import re
from dataclasses import dataclass
from typing import Any

from partita.doctor import find_gpus
from partita.errors import InputError
from partita.huggingface.tasks import TASKS
from partita.installation import build_command
from partita.training.samples import Samples

Flags = dict[str, list[str]]
PRESETS = (
    "A100-40GB",
    "A100-80GB",
    "B200-180GB",
    "H100-80GB",
    "H200-141GB",
    "L40S-48GB",
    "RTX4090-24GB",
    "T4-16GB",
)
USUAL_LENGTH, SHORTEST_LENGTH, FEWEST_ROWS, LENGTH_GRANULE = 1024, 16, 64, 8
MOST_SAMPLES_REPEATED, EPOCHS, WARMUP_SHARE = 100_000, 3, 0.06
# Adapters and a new head start from nothing, and learn this much faster.
NEW_WEIGHTS_FACTOR = 10


@dataclass(frozen=True)
class Usual:
    batch: int
    rate: float


# By loss, and then by task.
USUAL = {
    "dpo": Usual(8, 2e-6),
    "causal-lm": Usual(8, 2e-5),
    "embedding": Usual(32, 2e-5),
    "seq2seq-lm": Usual(16, 1e-4),
    "image-classification": Usual(16, 1e-4),
    "ctc": Usual(8, 5e-5),
}
OTHERWISE = Usual(16, 5e-5)


def device_flags() -> Flags:
    """All GPUs, or else one rank whose threads take all cores."""
    gpus = find_gpus() if build_command("cuda") else []
    if not gpus:
        return {}
    smallest = min(gpus, key=lambda gpu: gpu.mebibytes)
    flags = {"--precision": ["bf16" if min(gpu.capability for gpu in gpus) >= 8 else "fp16"]}
    words = re.split(r"[ -]", smallest.name.replace("RTX ", "RTX"))
    for preset in PRESETS:
        kind, size = preset.removesuffix("GB").split("-")
        if kind in words and 0.9 < smallest.mebibytes / 1024 / int(size) < 1.05:
            return flags | {"--cluster": [f"{len(gpus)}x{preset}"]}
    memory = f"{int(smallest.mebibytes * 0.9)}MiB"
    return flags | {"--target": ["cuda"], "--ranks": [str(len(gpus))], "--memory": [memory]}


def ranks_in(flags: Flags) -> int:
    cluster = re.match(r"(\d+)x", "".join(flags.get("--cluster", ())))
    return whole_number(flags, "--ranks") or (int(cluster[1]) if cluster else 1)


def whole_number(flags: Flags, name: str) -> int | None:
    """One that is none is for the flag's own command to refuse."""
    text = "".join(flags.get(name, ())[-1:]).replace(",", "").replace("_", "")
    return int(text) if text.isdecimal() else None


def loss_for(task: str | None, samples: Samples, data: dict[str, Any]) -> str:
    if any(name.startswith("chosen_") for name in samples.shapes):
        return "dpo"
    if task is None:
        if samples.tokens:
            return "causal-lm"
        raise InputError("neither the model nor the data says what the loss is", "give --loss")
    if task == "masked-lm" and "labels" not in samples.shapes:
        return task
    return (
        "mse"
        if data and task.endswith("classification") and not data["classes"]
        else TASKS[task].loss
    )


def sizes_for(
    inputs: list[dict[str, Any]], samples: Samples, longest: int | None
) -> dict[str, int]:
    """Each of the model's symbolic sizes is the data's. Token files are cut into enough rows."""
    fitting = 1 << (max(samples.tokens // FEWEST_ROWS, SHORTEST_LENGTH).bit_length() - 1)
    sizes: dict[str, int] = {}
    for port in inputs:
        own = [
            shape
            for name, shape in samples.shapes.items()
            if re.sub("^(chosen|rejected|anchor|positive)_", "", name) == port["name"]
        ]
        shape = max(own, default=[min(fitting, longest or USUAL_LENGTH)] if samples.tokens else [])
        for symbol, size in zip(port["shape"][1:], shape, strict=False):
            if isinstance(symbol, str):
                sizes[symbol] = max(size, sizes.get(symbol, 0))
    return sizes


def shorter_lengths(lengths: list[int], batch: int, longest: int) -> list[int]:
    """A batch runs at the first length that holds it. About as many end at each."""
    ends = (lengths[int(share ** (1 / batch) * (len(lengths) - 1))] for share in (0.25, 0.5, 0.75))
    rounded = {end + -end % LENGTH_GRANULE for end in ends} if lengths else set()
    return sorted(length for length in rounded if 0 < length <= longest - LENGTH_GRANULE)


class Recipe:
    def __init__(
        self, given: Flags, samples: Samples, data: dict[str, Any], model: dict[str, Any]
    ) -> None:
        self.given, self.samples, self.fresh = given, samples, model["fresh"]
        self.loss = "".join(given.get("--loss", ())[-1:]) or loss_for(model["task"], samples, data)
        self.usual = USUAL.get(self.loss) or USUAL.get(model["task"]) or OTHERWISE

    def job(self, sizes: dict[str, int], several_lengths: bool) -> Flags:
        """The flags of `compile`."""
        places = {"--cluster", "--ranks", "--target", "--strategy", "--plan"} & self.given.keys()
        flags = ({} if places else device_flags()) | {"--loss": [self.loss]} | self.given
        ranks, count = ranks_in(flags), self.samples.count_at(max(sizes.values(), default=1))
        batch = (
            whole_number(flags, "--batch")
            or math.ceil(min(self.usual.batch, max(count, 1)) / ranks) * ranks
        )
        lengths = {name: [size] for name, size in sizes.items()}
        if several_lengths and len(sizes) == 1:
            for own in lengths.values():
                own[:0] = shorter_lengths(self.samples.lengths, batch, own[0])
        bound = {text.rpartition("=")[0] for text in flags.get("--dim", ())}
        dims = [
            f"{name}={','.join(map(str, own))}"
            for name, own in lengths.items()
            if name not in bound
        ]
        flags = {"--batch": [str(batch)]} | flags | {"--dim": [*dims, *flags.get("--dim", ())]}
        if "--lora" in flags:
            flags["--train"] = [*self.fresh, *flags.get("--train", ())]
        return {name: values for name, values in flags.items() if values}

    def schedule(self, given: Flags, batch: int, length: int) -> tuple[int, Flags]:
        """The number of steps, and the flags of a run's first start."""
        count = max(self.samples.count_at(length), 1)
        usual = 1 if self.samples.tokens or count > MOST_SAMPLES_REPEATED else EPOCHS
        epochs = "".join(given.get("--epochs", [str(usual)])[-1:])
        share = float(epochs) if re.fullmatch(r"\d+\.?\d*|\.\d+", epochs) else usual
        steps = whole_number(given, "--steps") or math.ceil(share * count / batch)
        adapts = "--lora" in self.given
        flags = {
            "--lr": [f"{self.usual.rate * (NEW_WEIGHTS_FACTOR if adapts else 1):g}"],
            "--lr-schedule": ["linear"],
            "--warmup": [str(int(WARMUP_SHARE * steps))],
            "--clip": ["1"],
        }
        if "--steps" not in given:
            flags["--epochs"] = [epochs]
        if self.fresh and not adapts and "--freeze" not in self.given and "--lr" not in given:
            flags["--lr-scale"] = [f"{name}={NEW_WEIGHTS_FACTOR}" for name in self.fresh]
        held_out = self.samples.held_out
        if held_out and held_out.count_at(length):
            flags["--eval-data"] = [str(held_out.path)]
        if "--eval-data" in flags | given:
            flags |= {"--eval-first": [""], "--eval-every": [str(math.ceil(count / batch))]}
        return steps, flags | given
