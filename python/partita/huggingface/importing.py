"""Imports a model: traces it, records what `partita export` needs, and saves it."""

import base64
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from partita.data.tokenizing import fingerprint_of
from partita.errors import InputError
from partita.files import check_output
from partita.huggingface.hub_names import find_parts
from partita.huggingface.source import Source
from partita.huggingface.tasks import Request, Task
from partita.huggingface.tracing import trace
from partita.pytorch.saving import HALF_TYPES, data_file, find_ties, save

USUAL_LENGTH, USUAL_SAMPLES = 128, 80_000


@dataclass(frozen=True)
class Imported:
    architecture: str
    parameter_count: int
    inputs: list[str]
    # The symbolic sizes besides the batch, each with a value to try, and a loss for the head.
    sizes: dict[str, int]
    loss: str
    notes: list[str]
    task: Task
    # The trained tensors that start as new.
    fresh: list[str]
    # What sentence-transformers needs beside an exported model, by path.
    pooling_files: dict[str, bytes]


def untie_like(loaded: Any, model: Any) -> None:
    """transformers keeps two tensors apart if the files differ, as Flan-T5's do."""
    state = loaded.state_dict()
    for name, saved in find_ties(model, model.all_tied_weights_keys).items():
        if state[name].data_ptr() != state[saved].data_ptr() and not state[name].equal(
            state[saved]
        ):
            owner, _, attribute = name.rpartition(".")
            shared = model.get_parameter(name)
            own = torch.nn.Parameter(torch.zeros(()).expand(shared.shape), shared.requires_grad)
            setattr(model.get_submodule(owner), attribute, own)


def describe(
    source: Source, model: Any, ties: dict[str, str], element: torch.dtype
) -> dict[str, str]:
    files, tensors = (
        source.companion_files(type(model).__name__, element),
        list(dict.fromkeys(ties.values())),
    )
    record = {
        "version": 1,
        "source": None if Path(source.name).exists() else source.name,
        "tensors": tensors,
        "parts": find_parts(model, tensors),
        "tokenizer": fingerprint_of(source.tokenizer) if source.tokenizer else "",
        "ties": {name: saved for name, saved in ties.items() if name != saved},
        "files": {name: base64.b64encode(data).decode() for name, data in files.items()},
    }
    return {"partita.pretrained": json.dumps(record)}


def find_halves(source: Source, model: Any, loaded: Any) -> dict[str, torch.dtype]:
    """The parameters that are saved in 16 bits. Without the weights, the configuration tells."""
    state = {} if loaded is None else loaded.state_dict()
    saved = {
        name: state[name].dtype if state else source.config.dtype
        for name, _ in model.named_parameters(remove_duplicate=False)
    }
    return {name: kind for name, kind in saved.items() if kind in HALF_TYPES}


def suggest_length(model: Any) -> int:
    """One that the model has positions for."""
    config = model.config.get_text_config()
    limits = (getattr(config, n, None) for n in ("max_position_embeddings", "max_target_positions"))
    lengths = [USUAL_LENGTH, *(limit for limit in limits if isinstance(limit, int) and limit > 0)]
    for name, table in model.named_modules():
        # RoBERTa's positions start after the padding.
        if name.endswith("position_embeddings") and getattr(table, "padding_idx", None) is not None:
            lengths.append(len(table.weight) - table.padding_idx - 1)
    return min(lengths)


def import_model(request: Request, output: Path) -> Imported:
    """Writes `output`, and the weights beside it in `output`.data."""
    data = data_file(output)
    check_output(output)
    check_output(data)
    if not request.weights and data.exists():
        raise InputError(
            f"--no-weights: {data} exists, and would be taken for this model's weights",
            "remove it, or choose another name with -o",
        )
    notes: list[str] = []
    source = Source(request)
    inputs = request.inputs_for(source.task)
    source.choose_padding(notes)
    model = source.build_skeleton()
    loaded = source.load_weights(notes) if request.weights else None
    if loaded is not None:
        untie_like(loaded, model)
    architecture, ties = type(model).__name__, find_ties(model, model.all_tied_weights_keys)

    traced = trace(source, model, notes)
    halves = {} if request.float32 else find_halves(source, model, loaded)
    element = next(iter(halves.values()), torch.float32)
    traced.metadata_props.update(describe(source, model, ties, element))
    save(traced, model, ties, loaded, output, halves)

    sizes = (size for value in traced.graph.inputs for size in value.shape[1:])
    usual = USUAL_SAMPLES if "input_values" in inputs else suggest_length(model)
    symbols = {str(size): usual for size in sizes if not isinstance(size, int)}
    regresses = source.task.classifies and source.config.num_labels == 1
    loss = "mse" if regresses else source.task.loss
    used = {name for name, value in traced.graph.initializers.items() if value.uses()}
    fresh = [name for name, _ in model.named_parameters() if name in source.fresh and name in used]
    pooling = source.pooling.files if source.task.name == "embedding" else {}
    count = model.num_parameters()
    return Imported(architecture, count, inputs, symbols, loss, notes, source.task, fresh, pooling)
