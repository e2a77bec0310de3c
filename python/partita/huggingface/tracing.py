"""Traces a Hugging Face model for its task."""

import inspect
from typing import Any

import onnx_ir as ir
import torch

from partita.errors import InputError
from partita.huggingface.forms import count_choices, fix_audio_encoder, fix_rotations, set_modes
from partita.huggingface.pooling import pool
from partita.huggingface.source import Source
from partita.pytorch.layers import find_lost_settings
from partita.pytorch.tracing import Example, Wrapper, trace_module

RANDOM_OPERATORS = ("Random", "Bernoulli", "Multinomial")
RULED_OUT = -1e4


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
    if name == "input_values":
        return Example(torch.zeros(2, 4000), ("batch", "samples"))
    if name == "decoder_input_ids":
        return Example(torch.ones(2, 5, dtype=torch.long), ("batch", "decoder_seq"))
    return Example(torch.ones(2, 7, dtype=torch.long), ("batch", "seq"))


def router_weight_of(model: Any) -> float:
    """How much of its load-balancing loss a mixture of experts adds to any other."""
    is_wanted = getattr(model.config.get_text_config(), "output_router_logits", False)
    return getattr(model, "router_aux_loss_coef", 0) if is_wanted else 0


class Head(Wrapper):
    """Calls a model by keyword, with no key/value cache, for its task's output and router loss."""

    def __init__(self, source: Source, model: Any, names: list[str]) -> None:
        super().__init__(model)
        self.names, self.task = names, source.task
        self.pooling = source.pooling.read_steps() if self.task.name == "embedding" else None
        has_cache = hasattr(model.config.get_text_config(), "use_cache")
        self.settings = {"return_dict": True} | ({"use_cache": False} if has_cache else {})
        self.router_weight = router_weight_of(model)
        self.outputs = [self.task.output, *["router_loss"] * bool(self.router_weight)]
        if getattr(model.config.get_text_config(), "output_router_logits", False):
            self.rewrites.others[torch.bincount] = count_choices

    def output_of(self, result: Any, mask: torch.Tensor | None) -> torch.Tensor:
        if self.pooling:
            return pool(*self.pooling, result.last_hidden_state, mask)
        if self.task.name == "question-answering":
            # Positions are the classes of an answer's start and end. Padding is never one.
            logits = torch.stack([result.start_logits, result.end_logits], 1)
            return logits.masked_fill(torch.unsqueeze(mask, 1) == 0, RULED_OUT)
        return result.logits if self.task.output == "logits" else result.last_hidden_state

    def call(self, *inputs: torch.Tensor) -> Any:
        named = dict(zip(self.names, inputs, strict=True))
        result = self.model(**named, **self.settings)
        output = self.output_of(result, named.get("attention_mask"))
        return (output, result.aux_loss * self.router_weight) if self.router_weight else output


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
    faults = find_lost_settings(model)
    set_modes(model, request.dropout, faults)
    fix_audio_encoder(model, notes if request.dropout else [])
    fix_rotations(model)
    examples = {name: example_of(name, source) for name in names}
    advice = "--no-dropout may help: it traces evaluation mode" if request.dropout else ""
    if source.lacks_padding():
        advice = "set pad_token_id in its config.json"
    wrapper = Head(source, model, names)
    traced = trace_module(wrapper, examples, wrapper.outputs, faults, advice)
    if wrapper.router_weight:
        traced.metadata_props["partita.penalty"] = wrapper.outputs[1]
    notes += (f"the model infers, but cannot be trained: {fault}" for fault in faults)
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
