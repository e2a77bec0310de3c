"""Fine-tunes a model on a data file, from import to export. The same command resumes.

Any flag of partita compile, of the executable, and of partita launch for hosts and restarts may
follow, such as --lora, --lr 1e-4 or --epochs 2.

Example:
  partita train HuggingFaceTB/SmolLM2-135M-Instruct chats.csv --lora -o tuned/
"""

import argparse
import json
import multiprocessing
import re
import shutil
from concurrent.futures import ProcessPoolExecutor
from datetime import timedelta
from pathlib import Path
from typing import Any

from partita.api.places import Place
from partita.api.results import Run
from partita.api.tool import ask
from partita.commands import data, launch
from partita.commands.parser import Parser, fraction, note
from partita.commands.report import write_curves
from partita.errors import InputError
from partita.files import check_is_not_a_missing_path, staging
from partita.generating.cache import stamps_of
from partita.huggingface.tasks import TASKS, Request
from partita.installation import find_tool
from partita.launching.mpirun import count_cores
from partita.launching.supervising import newest_step
from partita.training.inputs import Wishes, prepare_inputs, say
from partita.training.recipe import Flags, Recipe, sizes_for
from partita.training.stages import claimed, recall, stage
from partita.watching.trackers import TRACKERS, tracking

LAUNCH_FLAGS = {
    "--hosts",
    "--hostfile",
    "--cores-per-rank",
    "--restarts",
    "--restart-delay",
    "--mpi-flags",
}
DECIDED_HERE = {"--data", "--out", "--caller", "--json", "--emit", "--bundle", "--generate"}


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.usage = "partita train MODEL DATA... -o DIR [flags]"
    parser.set_defaults(others=[])
    add = parser.add_argument
    add(
        "-o",
        "--output",
        type=Path,
        required=True,
        metavar="DIR",
        help="The model, with its run in run/",
    )
    add("--task", choices=TASKS, help="Default: what the model and the data are for")
    add("--revision", help="A branch, tag or commit of the model on the hub")
    add("--float32", action="store_true", help="Keep and export a 16-bit model in float32")
    add(
        "--held-out",
        type=lambda text: 0 if text == "0" else fraction(text),
        metavar="FRACTION",
        help="Default: 5%%, up to 1,000 records",
    )
    add("--report-to", choices=tuple(TRACKERS), action="append", default=[], help="Repeatable")
    data.add_reading_flags(parser)


def sort_words(words: list[str]) -> tuple[list[str], Flags]:
    """Those before the first flag, and each flag's values. An empty value stands for none."""
    leading: list[str] = []
    flags: Flags = {}
    last = leading
    for word in words:
        if word.startswith("--"):
            name, _, value = word.partition("=")
            (last := flags.setdefault(name, [])).append(value)
        elif last is leading:
            leading.append(word)
        elif last[-1]:
            raise InputError(f"'{word}' follows no flag", "MODEL and DATA come before the flags")
        else:
            last[-1] = word
    if len(leading) < 2:
        raise InputError("partita train needs a MODEL and DATA, before the flags")
    if fixed := DECIDED_HERE & flags.keys():
        raise InputError(f"partita train decides {min(fixed)} itself")
    return leading, flags


def spell(flags: Flags) -> list[str]:
    return [
        f"{name}={value}" if value else name for name, values in flags.items() for value in values
    ]


def compile_program(run: Path, recipe: Recipe, longest: int | None) -> dict[str, Any]:
    model = run / "model" / "model.onnx"

    def compile_with(folder: Path, job: Flags) -> dict[str, Any]:
        return dict(
            json.loads(ask("compile", model, *spell(job), "--json", "-o", folder / "program"))
        )

    def make(folder: Path) -> dict[str, Any]:
        say("planning and compiling")
        sizes = sizes_for(
            json.loads(ask("inspect", model, "--json"))["inputs"], recipe.samples, longest
        )
        several, one = (recipe.job(sizes, has_several) for has_several in (True, False))
        try:
            return compile_with(folder, several)
        except InputError:
            # Some models and methods take only one length. Any other error comes again.
            if several == one:
                raise
            return compile_with(folder, one)

    named = [Path(value) for values in recipe.given.values() for value in values if value]
    made_from = [recall(run / name).get("key") for name in ("data", "model")]
    key = (
        recipe.job({}, False),
        recipe.samples,
        longest,
        made_from,
        stamps_of([find_tool(), *named]),
    )
    return stage(run / "program", key, make)


def describe(
    prepared: dict[str, Any],
    model: dict[str, Any],
    recipe: Recipe,
    plan: dict[str, Any],
    steps: int,
    flags: Flags,
) -> None:
    lines = {"task": f"{model['task'] or 'that of the model'}, with --loss {recipe.loss}"}
    if classes := prepared.get("classes"):
        lines["classes"] = ", ".join(classes[:10]) + f", and {len(classes) - 10:,} more" * (
            len(classes) > 10
        )
    for name, counts in zip(("data", "held out"), prepared.get("files", {}).values(), strict=False):
        lines[name] = ", ".join(f"{what} {count:,}" for what, count in counts.items())
    if prepared.get("truncated_records") or prepared.get("dropped_records"):
        lines["lost"] = (
            f"{prepared['dropped_records']:,} records with nothing to learn, and "
            f"{prepared['truncated_tokens']:,} tokens of {prepared['truncated_records']:,} records"
        )
    sizes = "".join(f", {name} up to {size}" for name, size in plan["dims"].items())
    pins = ",".join(
        f"{key}={plan['strategy'][key]}" for key in ("dp", "tp", "pp", "zero", "micro-batch")
    )
    shown = {name: flags[name] for name in ("--lr", "--lr-schedule", "--warmup", "--clip")}
    lines |= {
        "trains": f"{plan['trained_parameters']:,} of {plan['parameters']:,} parameters",
        "recipe": f"{steps:,} steps of {plan['batch']} samples{sizes}; {' '.join(spell(shown))}",
        "runs on": f"{plan['cluster']} ({count_cores()} cores), in {plan['precision']}, as {pins}",
        "predicted": f"{timedelta(seconds=round(steps * plan['step_seconds']))} at the longest "
        f"length, in {plan['peak_bytes'] / 2**30:.1f} GiB a rank",
    }
    print("\n".join(f"{name:<11}{text}" for name, text in lines.items()), flush=True)


def start(run: Path, launcher: Flags, flags: Flags) -> int:
    parser = Parser("launch", "")
    launch.add_flags(parser)
    program = (run / "program" / "program").absolute()
    return launch.run(parser.parse([*spell(launcher), str(program), *spell(flags)]))


def export(run: Path, output: Path, is_pretrained: bool) -> None:
    newest = run / "best" if (run / "best").exists() else run
    if not is_pretrained:
        ask("export", newest.absolute(), "-o", (output / "model.onnx").absolute())
        return
    with staging(output) as folder:
        ask("export", newest.absolute(), "--format=pretrained", "-o", folder.absolute())
    if (extras := run / "model" / "extras").exists():
        shutil.copytree(extras, output, dirs_exist_ok=True)


def conclude(run: Path, output: Path) -> None:
    scores = Run(Place(run)).evaluations
    for name in ("loss", "accuracy") if len(scores) > 1 else ():
        if None not in (before := scores[0].get(name), after := scores[-1].get(name)):
            print(
                f"held-out {name}: {before:.4f} at step {scores[0]['step']}, {after:.4f} at the end"
            )
    print(f"wrote {output}, and the curves in {write_curves(run)}")


def run(flags: argparse.Namespace) -> int:
    (source, *given), others = sort_words(flags.others)
    check_is_not_a_missing_path(source)
    compilers = set(re.findall(r"^ +(?:-\w, +)?(--[\w-]+)", ask("compile", "--help"), re.MULTILINE))
    job, launcher, own = (
        {name: values for name, values in others.items() if name in names}
        for names in (compilers, LAUNCH_FLAGS, others.keys() - compilers - LAUNCH_FLAGS)
    )
    widens = flags.float32 or "--quantize" in job
    request = Request(source, flags.task, flags.revision, packed=flags.pack, float32=widens)
    held_out = 0 if "--eval-data" in own else flags.held_out
    wishes = Wishes(
        request,
        data.sources_of(given, flags),
        data.template_of(flags),
        held_out,
        flags.seq,
        not flags.no_template,
    )

    with claimed(flags.output) as folder:
        # In a process of their own, PyTorch and the model leave no memory behind.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as worker:
            prepared, samples, model = worker.submit(prepare_inputs, wishes, folder).result()
        recipe = Recipe(job, samples, prepared, model)
        plan = compile_program(folder, recipe, prepared.get("longest") or flags.seq)
        steps, first = recipe.schedule(own, plan["batch"], max(plan["dims"].values(), default=1))
        if step := newest_step(folder):
            note(f"going on from step {step}, with the run's own flags")
        else:
            describe(prepared, model, recipe, plan, steps, first)
        places = {"--data": [str(samples.path)], "--out": [str(folder)]}
        with tracking(folder, flags.report_to):
            status = start(folder, launcher, places | (own if step else first))
        if status == 0 and json.loads((folder / "status.json").read_text())["state"] == "finished":
            export(folder, flags.output, model["is_pretrained"])
            conclude(folder, flags.output)
    return status
