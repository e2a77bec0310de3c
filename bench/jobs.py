"""Times jobs on texts of unequal length, each beside its usual tools, on the same batches."""

import argparse
import json
import random
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

import numpy as np
from safetensors.numpy import load_file, save_file

from bench.generation import CORES, MODELS
from bench.measuring import (
    describe_machine,
    keep_to_cores,
    measure,
    parser_for,
    print_table,
    progress,
    run_alone,
)
from bench.workloads import WORK
from devtools.environments import peers_python
from devtools.local_ranks import MPIRUN
from devtools.workspace import ROOT
from partita import Run
from partita.api.places import Place

LR, LENGTHS, GRANULE = 1e-4, 8, 4
LARGEST_GAP = {"fp32": 1e-3, "bf16": 1e-2}


@dataclass(frozen=True)
class Job:
    model: str
    task: str
    peers: tuple[str, ...]
    batch: int
    steps: int
    # The median of a text's words, and the most tokens of a row.
    words: int
    longest: int
    # Those that make it train.
    flags: tuple[str, ...] = ()
    # Whether a corpus is sorted by length, as its tools would.
    is_sorted: bool = True
    precision: str = "fp32"


JOBS = {
    "chats": Job(
        MODELS["smollm2"],
        "causal-lm",
        ("trl-padded", "trl-packed"),
        *(8, 4, 24, 256),
        ("--loss=causal-lm", "--lora"),
    ),
    "classification": Job(
        "distilbert/distilbert-base-uncased",
        "text-classification",
        ("trainer",),
        *(32, 6, 16, 128),
        ("--loss=cross-entropy",),
    ),
    "embedding": Job(
        "sentence-transformers/all-MiniLM-L6-v2",
        "embedding",
        ("onnxruntime", "sentence-transformers"),
        *(32, 48, 40, 256),
    ),
}
JOBS["embedding-unsorted"] = replace(
    JOBS["embedding"], peers=("onnxruntime",), is_sorted=False, steps=24
)
JOBS["embedding-bf16"] = replace(
    JOBS["embedding"], peers=("onnxruntime", "sentence-transformers-bf16"), precision="bf16"
)


@dataclass(frozen=True)
class Outcome:
    # Of each batch.
    seconds: list[float]
    # Losses, or embeddings.
    results: np.ndarray
    peak_bytes: int


def prepare_model(job: Job) -> Path:
    """A folder from which all sides start, with a new head and adapters drawn once."""
    folder = WORK / f"job-{job.task}"
    if not (folder / "model.onnx").exists():
        progress(f"preparing {job.model}")
        measure(peers_python(), "-m", "bench.job_peers", "save", folder, job.model, job.task)
        flags = ["--task", job.task, "--no-dropout", "-o", folder / "model.onnx"]
        measure("partita", "import", folder / "base", *flags)
    return folder


def write_data(job: Job, model: Path, count: int, folder: Path) -> Path:
    """Passages of the licence, of log-normal lengths."""
    draw, words = random.Random(0), (ROOT / "LICENSE").read_text().split() * 2

    def text() -> str:
        first = draw.randrange(len(words) // 2)
        length = min(int(job.words * draw.lognormvariate(0, 0.6)), job.longest // 2)
        return " ".join(words[first : first + 1 + length])

    records = [
        {"prompt": text(), "completion": text()}
        if job.task == "causal-lm"
        else {"text": text(), "label": number % 2}
        for number in range(count)
    ]
    (folder / "data.json").write_text(json.dumps(records))
    flags = ["--model", model / "base", "--seq", job.longest, "-o", folder / "data"]
    measure("partita", "data", folder / "data.json", *flags)
    if not job.flags:
        tensors = load_file(folder / "data.safetensors")
        order = tensors["attention_mask"].sum(1).argsort() if job.is_sorted else slice(None)
        sides = {name: tensors[name][order] for name in ("input_ids", "attention_mask")}
        save_file(sides, folder / "data.safetensors")
    return folder / "data.safetensors"


def compile_for(job: Job, model: Path, mask: np.ndarray, ranks: int, program: Path) -> None:
    """About as many batches end at each of the program's lengths."""
    ends = np.sort(mask.sum(1).reshape(-1, job.batch).max(1))
    picked = (ends[(share * len(ends) - 1) // LENGTHS] for share in range(1, LENGTHS + 1))
    lengths = sorted({mask.shape[1], *(min(end + -end % GRANULE, mask.shape[1]) for end in picked)})
    sizes = ["--batch", job.batch, "--dim", f"seq={','.join(map(str, lengths))}", "--ranks", ranks]
    measure(
        "partita",
        "compile",
        model / "model.onnx",
        *sizes,
        *job.flags,
        "--precision",
        job.precision,
        "-o",
        program,
    )


def run_partita(job: Job, model: Path, data: Path, ranks: int) -> Outcome:
    with tempfile.TemporaryDirectory(dir=data.parent) as out:
        command = [*MPIRUN, "-n", ranks, data.with_name("program"), "--data", data, "--out", out]
        if job.flags:
            start = ["--weights", model / "adapter"] if "--lora" in job.flags else []
            _, peak = run_alone(*command, *start, "--lr", LR, "--weight-decay", 0, "--no-shuffle")
            run = Run(Place(Path(out)))
            return Outcome([step["seconds"] for step in run.metrics], np.array(run.losses), peak)
        _, peak = run_alone(*command, "--trace", "--trace-steps", 10**6)
        events = json.loads(Path(out, "trace.json").read_text())["traceEvents"]
        steps = [each["dur"] / 1e6 for each in events if (each["name"], each["pid"]) == ("step", 1)]
        return Outcome(steps, load_file(Path(out, "outputs.safetensors"))["embeddings"], peak)


def run_peer(peer: str, job: Job, model: Path, data: Path) -> Outcome:
    command = [peers_python(), "-m", "bench.job_peers", peer, model, data, job.batch, LR]
    said, peak = run_alone(*command)
    found = json.loads(next(line for line in said.splitlines() if line.startswith('{"seconds"')))
    return Outcome(found["seconds"], np.array(found["results"]), peak)


def race(name: str, options: argparse.Namespace, folder: Path) -> list[list[str]]:
    job, ranks = JOBS[name], options.ranks
    model = prepare_model(job)
    data = write_data(job, model, job.batch * job.steps * options.times, folder)
    mask = load_file(data)["attention_mask"]
    compile_for(job, model, mask, ranks, data.with_name("program"))

    def rate(outcome: Outcome) -> float:
        """The first batch is left out."""
        return float(mask[job.batch :].sum()) / sum(outcome.seconds[1:])

    rows, title = [], f"{name}, {mask.mean():.0%} of {len(mask)} x {mask.shape[1]}"
    if options.alone:
        ours = run_partita(job, model, data, ranks)
        return [[title, "", "", f"{rate(ours):.0f}", "", "", f"{ours.peak_bytes >> 20}", ""]]
    for peer in job.peers:
        turns = [
            (run_peer(peer, job, model, data), run_partita(job, model, data, ranks))
            for _ in range(options.rounds)
        ]
        theirs, ours = turns[-1]
        if not (gap := np.abs(theirs.results - ours.results).max()) <= LARGEST_GAP[job.precision]:
            sys.exit(f"bench: Partita gives {ours.results}, and {peer} {theirs.results}")
        ratios = [rate(own) / rate(other) for other, own in turns]
        rows.append(
            [
                *(title, peer),
                *(f"{median(map(rate, side)):.0f}" for side in zip(*turns, strict=True)),
                f"{median(ratios):.2f}x ({min(ratios):.2f}-{max(ratios):.2f})",
                *(f"{each.peak_bytes >> 20}" for each in (theirs, ours)),
                f"{gap:.0e}",
            ]
        )
    return rows


def main(arguments: list[str]) -> None:
    parser = parser_for("jobs", __doc__)
    add = parser.add_argument
    add("--workloads", nargs="+", choices=JOBS, default=list(JOBS), help="jobs")
    add("--ranks", type=int, default=CORES, help="of Partita, which share the cores")
    add("--rounds", type=int, default=3, help="runs of each side")
    add("--times", type=int, default=1, help="as much data")
    add("--alone", action="store_true", help="leave out the peers")
    options = parser.parse_args(arguments)
    if min(options.ranks, options.rounds, options.times) < 1:
        parser.error("--ranks, --rounds and --times must be at least 1")
    keep_to_cores(CORES)
    WORK.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=WORK) as scratch:
        rows = [row for name in options.workloads for row in race(name, options, Path(scratch))]
    header = ["Job", "Peer", "Its tokens/s", "Partita's", "Speed", "Its MiB", "Partita's", "Gap"]
    print_table(f"Real tokens on {describe_machine()}", header, rows)
