"""Turns a Hugging Face model into an ONNX file that is made for training.

Example:
  partita import openai-community/gpt2 -o gpt2.onnx
"""

import argparse
import shlex
from pathlib import Path

from partita.commands.parser import note, positive
from partita.huggingface.tasks import TASKS, Request


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", metavar="NAME_OR_FOLDER", help="A model on the hub, or a saved one")
    add("-o", "--output", type=Path, metavar="FILE", help="Default: the model's name, with .onnx")
    add("--task", choices=TASKS, help="Which head the model gets. Default: the one that it has")
    add("--revision", help="A branch, tag or commit on the hub")
    add("--no-weights", action="store_true", help="Only the graph, for inspect and plan")
    add("--no-dropout", action="store_true", help="Leave out dropout and stochastic depth")
    add("--labels", type=positive, metavar="N", help="A classifier's classes, for a new head")
    add("--image-size", type=positive, metavar="N", help="Default: what its processor gives")
    add("--packed", action="store_true", help="Take position_ids, and keep packed samples apart")
    add("--token-types", action="store_true", help="Take token_type_ids, as for sentence pairs")
    add("--float32", action="store_true", help="Widen weights that are saved in 16 bits")


def run(flags: argparse.Namespace) -> int:
    from partita.huggingface.importing import import_model

    request = Request(
        flags.source,
        task=flags.task,
        revision=flags.revision,
        weights=not flags.no_weights,
        dropout=not flags.no_dropout,
        labels=flags.labels,
        image_size=flags.image_size,
        packed=flags.packed,
        token_types=flags.token_types,
        float32=flags.float32,
    )
    output = flags.output or Path(f"{Path(flags.source).resolve().name}.onnx")
    imported = import_model(request, output)
    for message in imported.notes:
        note(message)
    print(f"wrote {output}: {imported.architecture}, {imported.parameter_count:,} parameters")
    print(f"it takes {', '.join(imported.inputs)}, and gives {imported.task.output}")
    sizes = "".join(f" --dim {name}={size}" for name, size in imported.sizes.items())
    print(f"next: partita plan {shlex.quote(str(output))} --loss {imported.loss} --batch 8{sizes}")
    return 0
