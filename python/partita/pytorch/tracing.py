"""Exports a module's graph as it is in training, which PyTorch's exporter alone does not do."""

import io
import logging
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir
import torch
from onnx_ir.passes import common as passes
from torch.nn.modules.batchnorm import _BatchNorm as BatchNorm

from partita.errors import InputError
from partita.pytorch.failures import explain
from partita.pytorch.gradients import (
    MARK,
    STOP,
    STOP_GRADIENT,
    GradientStops,
    is_stop,
    translate_stop,
)
from partita.pytorch.layers import (
    DEFAULT_MOMENTUM,
    Rewrites,
    mended_lstm,
    simplify_layers,
    translate_unbind,
)

# The wrapper's attribute, with which the exporter starts every name.
PREFIX = "model."
TRANSLATIONS = {STOP_GRADIENT: translate_stop, torch.ops.aten.unbind.int: translate_unbind}


@dataclass(frozen=True)
class Example:
    tensor: torch.Tensor
    # The names of its leading dimensions, which stay symbolic.
    sizes: tuple[str, ...]


class Wrapper(torch.nn.Module):
    """What is exported: a call of `model` on tensors alone."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model, self.stops, self.rewrites = model, GradientStops(), Rewrites()
        # What messages call it.
        self.title = type(model).__name__

    def call(self, *inputs: torch.Tensor) -> Any:
        raise NotImplementedError

    def forward(self, *inputs: torch.Tensor) -> Any:
        # The exporter's second resort is Dynamo, which cannot follow the mode.
        if torch.compiler.is_dynamo_compiling():
            return self.call(*inputs)
        with self.stops.calls.watching(), self.stops, self.rewrites:
            outputs = self.call(*inputs)
        self.stops.has_finished = True
        return outputs


def train_batch_norms(graph: ir.Graph, layers: dict[str, Any]) -> None:
    """`layers` are named after their running means."""
    runs: Counter[Any] = Counter()
    for node in list(graph):
        if node.op_type != "BatchNormalization" or node.inputs[3].name not in layers:
            continue
        layer = layers[node.inputs[3].name]
        # ONNX's momentum is the share that stays.
        kept = 1 - (DEFAULT_MOMENTUM if layer.momentum is None else layer.momentum)
        attributes = {"epsilon": layer.eps, "momentum": kept, "training_mode": 1}
        training = ir.node(node.op_type, node.inputs, attributes, num_outputs=3, name=node.name)
        training.metadata_props.update(node.metadata_props)
        # A layer may run several times.
        again = f".{runs[layer]}" if runs[layer] else ""
        runs[layer] += 1
        for output, stored in zip(training.outputs[1:], node.inputs[3:], strict=True):
            output.name = f"{stored.name.removeprefix(PREFIX)}.updated{again}"
        ir.convenience.replace_nodes_and_values(
            graph, node, [node], [training], node.outputs[:1], training.outputs[:1]
        )


def name_after_modules(graph: ir.Graph) -> None:
    """Also drops the exporter's notes, which are most of the file and name this machine's paths."""
    graph.metadata_props.clear()
    for value in list(graph.initializers.values()):
        del graph.initializers[value.name]
        value.name = value.name.removeprefix(PREFIX)
        graph.register_initializer(value)
    for node in ir.traversal.RecursiveGraphIterator(graph):
        scopes = node.metadata_props.get("pkg.torch.onnx.name_scopes", "").split("'")[1::2]
        module = next((scope for scope in reversed(scopes) if scope.startswith(PREFIX)), "")
        name = node.name.removeprefix("node_")
        node.name = f"{module.removeprefix(PREFIX)}/{name}" if module else name
        kept = {MARK: STOP} if is_stop(node) else {}
        node.metadata_props.clear()
        node.metadata_props.update(kept)


@contextmanager
def quiet() -> Iterator[None]:
    """The exporter warns of much that does not concern the model, and prints a graph that fails."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            redirect_stdout(io.StringIO()),
            redirect_stderr(io.StringIO()),
        ):
            yield
    finally:
        logging.disable(before)


def export(wrapper: Any, examples: dict[str, Example], outputs: list[str], advice: str) -> ir.Model:
    try:
        with quiet(), torch.enable_grad(), mended_lstm():
            program = torch.onnx.export(
                wrapper,
                tuple(example.tensor for example in examples.values()),
                input_names=list(examples),
                output_names=outputs,
                dynamic_shapes=(tuple(dict(enumerate(e.sizes)) for e in examples.values()),),
                custom_translation_table=TRANSLATIONS,
                # The optimizer would rename, transpose and merge weights.
                optimize=False,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise InputError(
            f"PyTorch cannot export {wrapper.title}: {explain(error)}", advice
        ) from error
    return program.model


def trace_module(
    wrapper: Wrapper,
    examples: dict[str, Example],
    outputs: list[str],
    faults: list[str],
    advice: str = "",
) -> ir.Model:
    """Alters `wrapper.model`. Each layer keeps its mode. `faults` gets what training would lose.

    The compiler refuses to train a model with any.
    """
    learning = {
        f"{name}.running_mean": module
        for name, module in wrapper.named_modules()
        if isinstance(module, BatchNorm) and module.training and module.track_running_stats
    }
    # The exporter writes evaluation mode whatever it is given, so the nodes are mended afterwards.
    for module in learning.values():
        module.eval()
    simplify_layers(wrapper)
    traced = export(wrapper, examples, outputs, advice)
    faults += wrapper.stops.find_faults()
    if faults:
        traced.metadata_props["partita.untrainable"] = "; ".join(faults)
    ir.passes.Sequential(passes.InlinePass(), passes.RemoveUnusedNodesPass())(traced)
    train_batch_norms(traced.graph, learning)
    name_after_modules(traced.graph)
    return traced
