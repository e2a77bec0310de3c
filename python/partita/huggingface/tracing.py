"""Traces a Hugging Face model for its task, with its kinds of dropout as Dropout nodes."""

import inspect
from functools import partial
from typing import Any

import onnx_ir as ir
import torch
from torch.nn.modules.batchnorm import _BatchNorm as BatchNorm

from partita.errors import InputError
from partita.huggingface.source import Source
from partita.pytorch.tracing import Example, Wrapper, trace_module

RANDOM_OPERATORS = ("Random", "Bernoulli", "Multinomial")


def example_of(name: str, source: Source) -> Example:
    """Sizes differ and are above 1, so that the exporter neither fixes nor equates them."""
    config = source.config
    if name == "pixel_values":
        channels = getattr(config, "num_channels", 3)
        return Example(torch.zeros(2, channels, *source.image_size()), ("batch",))
    if name == "input_features":
        if not hasattr(config, "num_mel_bins"):
            raise InputError(f"{source.name} does not take a spectrogram of fixed length")
        frames = 2 * config.max_source_positions
        return Example(torch.zeros(2, config.num_mel_bins, frames), ("batch",))
    if name == "decoder_input_ids":
        return Example(torch.ones(2, 5, dtype=torch.long), ("batch", "decoder_seq"))
    return Example(torch.ones(2, 7, dtype=torch.long), ("batch", "seq"))


class Logits(Wrapper):
    """Calls a model by keyword, without a key/value cache, and keeps only its logits."""

    def __init__(self, model: Any, names: list[str]) -> None:
        super().__init__(model)
        self.names = names
        has_cache = hasattr(model.config.get_text_config(), "use_cache")
        self.settings = {"return_dict": True} | ({"use_cache": False} if has_cache else {})

    def call(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.model(**dict(zip(self.names, inputs, strict=True)), **self.settings).logits


class Never:
    """Stands for LayerDrop's rate, which training compares with a random number even if it is 0."""

    def __gt__(self, drawn: object) -> bool:
        return False


def drop_samples(rate: float, hidden: torch.Tensor) -> torch.Tensor:
    """Stochastic depth as a Dropout node, which inference then turns off."""
    if rate == 0:
        return hidden
    ones = hidden.new_ones(hidden.shape[0], *[1] * (hidden.ndim - 1))
    return hidden * torch.nn.functional.dropout(ones, rate, training=True)


def set_modes(model: Any, dropout: bool, notes: list[str]) -> None:
    model.train(dropout)
    skips_layers = False
    for module in model.modules():
        if isinstance(module, BatchNorm):
            module.train()
        elif dropout and hasattr(module, "layerdrop"):
            skips_layers |= module.layerdrop > 0
            module.layerdrop = Never()
        elif dropout and type(module).__name__.endswith("DropPath"):
            module.forward = partial(drop_samples, getattr(module, "drop_prob", None) or 0.0)
    if skips_layers:
        notes.append("LayerDrop is left out: every layer runs in every step")


def separates_samples(graph: ir.Graph) -> bool:
    """A mask for packed samples numbers them by a running count of restarts in `position_ids`."""
    reached = {value for value in graph.inputs if value.name == "position_ids"}
    for node in graph:
        if node.op_type != "Shape" and reached.intersection(node.inputs):
            if node.op_type == "CumSum":
                return True
            reached.update(node.outputs)
    return False


def trace(source: Source, model: Any, notes: list[str]) -> ir.Model:
    request, names = source.request, source.request.inputs_for(source.task)
    for name in names:
        if name not in inspect.signature(model.forward).parameters:
            raise InputError(f"{source.name}: {type(model).__name__} takes no {name}")
    set_modes(model, request.dropout, notes)
    examples = {name: example_of(name, source) for name in names}
    advice = "--no-dropout may help: it traces evaluation mode" if request.dropout else ""
    if source.lacks_padding():
        advice = "set pad_token_id in its config.json"
    traced = trace_module(Logits(model, names), examples, ["logits"], notes, advice)
    for node in traced.graph:
        if request.dropout and node.op_type.startswith(RANDOM_OPERATORS):
            raise InputError(
                f"{source.name}: '{node.name}' adds noise in training that inference would keep",
                "import it with --no-dropout",
            )
    if request.packed and not separates_samples(traced.graph):
        raise InputError(
            f"--packed: {type(model).__name__} would let packed samples see one another",
            "import it without --packed, and prepare its data without --pack",
        )
    return traced
