"""The first two stages: the data, which says what the task is, and then the model for that task."""

import hashlib
import sys
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from partita.data.preprocessors import Preprocessors
from partita.data.records import Document, TextFile
from partita.data.sources import Sources
from partita.errors import InputError
from partita.generating.cache import stamps_of
from partita.huggingface.record import ModelFile
from partita.huggingface.tasks import Request
from partita.launching.supervising import newest_step
from partita.training.samples import Samples, find_ready_data
from partita.training.stages import recall, stage

USUAL_SHARE, FEWEST_TO_SPLIT, MOST_HELD_OUT, MOST_HELD_OUT_BYTES = 0.05, 20, 1000, 2**20
LONGEST_ROW = 2048


@dataclass(frozen=True)
class Wishes:
    """What the user has said of the model and the data."""

    request: Request
    sources: Sources
    template: str | None
    # None leaves it to the data's size.
    held_out: float | None
    seq: int | None
    use_template: bool


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def task_for_text(first: Document | TextFile, model: Preprocessors, asked: str | None) -> str:
    """Plain text has no labels, which a user with another kind of model may not have meant."""
    saved = "".join(model.setting("architectures") or ())
    if asked or saved.endswith(("ForCausalLM", "LMHeadModel")) or model.config is None:
        return asked or "causal-lm"
    unread = getattr(first, "unread", ())
    if saved.endswith("ForMaskedLM") and not unread:
        return "masked-lm"
    raise InputError(
        f"{first.where} has a text, but no label or target"
        + (f"; it also has {', '.join(map(repr, unread))}" if unread else ""),
        "name one, as in --columns label=NAME or source=NAME,target=NAME; to learn the text "
        "itself, give --task masked-lm or causal-lm",
    )


def prepare_data(wishes: Wishes, name: str, folder: Path) -> dict[str, Any]:
    from partita.data.preparing import Settings, prepare

    say("reading the data")
    request, sources = wishes.request, wishes.sources
    model = Preprocessors(name, wishes.template, request.revision)
    first, share, task = next(iter(sources), None), wishes.held_out, request.task
    if share is None and isinstance(first, TextFile):
        size = sum(file.stat().st_size for file in sources.files())
        share = min(USUAL_SHARE, MOST_HELD_OUT_BYTES / size)
    elif share is None:
        count = sum(1 for _ in sources)
        share = min(USUAL_SHARE, MOST_HELD_OUT / count) if count >= FEWEST_TO_SPLIT else 0
    is_text = isinstance(first, Document | TextFile)
    if isinstance(first, Document | TextFile):
        task = task_for_text(first, model, task)
    longest = wishes.seq or LONGEST_ROW
    settings = Settings(share, None, request.packed, wishes.use_template, longest)
    if request.packed:
        settings = replace(settings, seq=model.longest_row(longest))
    prepared = prepare(sources, model, folder / "train", settings)
    if task not in (("causal-lm", "masked-lm") if is_text else (None, prepared.task)):
        raise InputError(f"--task {task} does not suit this data, which is for {prepared.task}")
    limit = model.longest_row(longest) if is_text else None
    return asdict(prepared) | {"task": task or prepared.task, "longest": limit}


def make_data(wishes: Wishes, folder: Path) -> dict[str, Any]:
    source = wishes.request.source
    if not Path(source).is_file():
        return prepare_data(wishes, source, folder)
    file = ModelFile.read(Path(source))
    if not file.companions:
        raise InputError(
            f"{source} comes without a tokenizer",
            "prepare the data with partita data, and give the file that it writes",
        )
    with TemporaryDirectory() as companions:
        file.write_companions(Path(companions))
        return prepare_data(wishes, companions, folder)


def make_model(request: Request, folder: Path) -> dict[str, Any]:
    if Path(request.source).is_file():
        (folder / "model.onnx").symlink_to(Path(request.source).resolve())
        config = ModelFile.read(Path(request.source)).config
        if request.classes and list(config.get("id2label", {}).values()) != list(request.classes):
            raise InputError(
                f"{request.source} does not have the data's classes",
                "give the model that it was imported from",
            )
        return {"task": request.task, "is_pretrained": bool(config), "fresh": []}
    from partita.huggingface.importing import import_model

    say(f"importing {request.source}")
    imported = import_model(request, folder / "model.onnx")
    for name, contents in imported.pooling_files.items():
        (path := folder / "extras" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(contents)
    for note in imported.notes:
        say(f"note: {note}")
    return {"task": imported.task.name, "is_pretrained": True, "fresh": imported.fresh}


def stamp_of(files: list[Path]) -> str:
    return hashlib.sha256(repr(stamps_of(files)).encode()).hexdigest()


def prepare_inputs(wishes: Wishes, run: Path) -> tuple[dict[str, Any], Samples, dict[str, Any]]:
    """What is known of the data, its samples, and what is known of the model."""
    request, source = wishes.request, Path(wishes.request.source)
    revision = stamp_of([*source.iterdir()] if source.is_dir() else [source])
    data: dict[str, Any] = {}
    if (ready := find_ready_data(wishes.sources.given)) is None:
        key = wishes, revision, stamp_of(wishes.sources.files())
        data = stage(run / "data", key, lambda folder: make_data(wishes, folder))
        samples = Samples.read(*(run / "data" / name for name in data["files"]))
        request = replace(request, task=data["task"], classes=tuple(data["classes"]))
        if data["task"].endswith("classification"):
            request = replace(request, labels=len(request.classes) or 1)
    else:
        samples = Samples.read(ready)
    request = replace(request, token_types="token_type_ids" in samples.shapes)

    # Checkpoints are of no use without the model that they started from.
    wanted = repr(
        replace(request, source=str(source.resolve()) if source.exists() else request.source)
    )
    if newest_step(run) and (earlier := recall(run / "model")):
        if earlier["facts"]["request"] != wanted:
            raise InputError(
                f"{run} is a run of another model or task", "choose another name with -o"
            )
        return data, samples, earlier["facts"]
    model = stage(
        run / "model",
        (wanted, revision),
        lambda folder: make_model(request, folder) | {"request": wanted},
    )
    return data, samples, model
