"""Saves a user's module for the compiler, and takes trained weights back into it."""

import copy
import inspect
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
import torch
from onnx_ir.passes.common import RemoveUnusedNodesPass
from safetensors.torch import load_file
from torch.nn.modules.batchnorm import _BatchNorm as BatchNorm
from torch.nn.parameter import is_lazy

from partita.errors import InputError, summarize
from partita.pytorch.failures import explain
from partita.pytorch.layers import find_lost_settings, list_names
from partita.pytorch.saving import find_ties, save
from partita.pytorch.tracing import Example, Wrapper, trace_module

Tensors = dict[str, torch.Tensor]


def example_of(name: str, value: Any) -> Example:
    tensor = value.detach().cpu() if torch.is_tensor(value) else torch.tensor(np.array(value))
    if tensor.ndim == 0 or len(tensor) == 0:
        raise InputError(f"the example's '{name}' has no samples", "its first axis is the batch")
    # Always two samples, as the exporter would take a batch of 1 to be fixed.
    two = tensor[[0, -1]]
    return Example(two.float() if two.is_floating_point() else two, ("batch",))


def name_arguments(model: Any, example: object) -> tuple[dict[str, Any], int]:
    """Gives the arguments under the names that `forward` has, and how many go by position."""
    if isinstance(example, Mapping):
        return dict(example), 0
    values = example if isinstance(example, tuple) else (example,)
    parameters = inspect.signature(model.forward).parameters.values()
    names = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    names += [f"input_{index}" for index in range(len(names), len(values))]
    return dict(zip(names, values, strict=False)), len(values)


def flatten(name: str, value: object) -> Iterator[tuple[str, torch.Tensor]]:
    if isinstance(value, torch.Tensor):
        yield name, value
    elif isinstance(value, Mapping | tuple | list):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from flatten(f"{name}_{key}", item)


class Call(Wrapper):
    """Calls a module as its example does. Arguments that are no arrays stay as they are."""

    def __init__(self, model: Any, example: object) -> None:
        super().__init__(model)
        arguments, self.positional = name_arguments(model, example)
        self.examples = {
            name: example_of(name, value)
            for name, value in arguments.items()
            if isinstance(value, torch.Tensor | np.ndarray)
        }
        self.arguments = arguments | dict.fromkeys(self.examples)

    def outputs_for(self, *inputs: torch.Tensor) -> tuple[Tensors, Tensors]:
        """The tensors that the module returns, and those that are nested in what it returns."""
        arguments = list((self.arguments | dict(zip(self.examples, inputs, strict=True))).items())
        leading = (value for _, value in arguments[: self.positional])
        result = self.model(*leading, **dict(arguments[self.positional :]))
        if isinstance(result, tuple | list):
            result = {f"output_{index}": value for index, value in enumerate(result)}
        named = result if isinstance(result, Mapping) else {"output": result}
        direct = {name: value for name, value in named.items() if torch.is_tensor(value)}
        found = (pair for name, value in named.items() for pair in flatten(name, value))
        return direct, {name: value for name, value in found if name not in direct}

    def call(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        direct, nested = self.outputs_for(*inputs)
        return (*direct.values(), *nested.values())


def fingerprint(tensor: torch.Tensor) -> tuple[int, int]:
    """A write through `.data` leaves the version as it is."""
    return tensor._version, zlib.crc32(tensor.detach().reshape(-1).contiguous().numpy().data)


def rehearse(call: Any, faults: list[str]) -> tuple[list[str], list[str]]:
    """Names the outputs by one run, which leaves buffers and the caller's random numbers alone."""
    model, kind = call.model, call.title
    if not call.examples:
        raise InputError(f"the example for {kind} has no tensor or NumPy array")
    buffers = {name: (each, each.clone(), each._version) for name, each in model.named_buffers()}
    parameters = (pair for pair in model.named_parameters() if not is_lazy(pair[1]))
    prints = {name: (each, fingerprint(each)) for name, each in parameters}
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        try:
            direct, nested = call.outputs_for(*(each.tensor for each in call.examples.values()))
        except Exception as error:
            raise InputError(f"{kind} fails on its example: {explain(error)}") from error
        changed = [name for name, (each, before) in prints.items() if fingerprint(each) != before]
        for name, (buffer, before, version) in buffers.items():
            path, _, attribute = name.rpartition(".")
            layer = model.get_submodule(path)
            # A write may leave the value as it is, and one through `.data` the version.
            was_written = (
                getattr(layer, attribute) is not buffer
                or buffer._version != version
                or not torch.allclose(buffer, before, rtol=0, atol=0, equal_nan=True)
            )
            if was_written and not isinstance(layer, BatchNorm):
                changed.append(name)
            setattr(layer, attribute, buffer.copy_(before))
    if changed:
        faults.append(f"forward updates {list_names(changed)} from one step to the next")
    if not direct and not nested:
        raise InputError(f"{kind} returns no tensor")
    return list(direct), list(nested)


def drop_unbatched(traced: ir.Model, nested: list[str], notes: list[str]) -> None:
    """An output is stored by sample, which an RNN's state, with its layers first, cannot be."""
    graph, batch = traced.graph, traced.graph.inputs[0].shape[0]
    dropped = [
        output
        for output in graph.outputs[1:]
        if output.name in nested and (not output.shape or output.shape[0] != batch)
    ]
    for output in dropped:
        graph.outputs.remove(output)
    if dropped:
        RemoveUnusedNodesPass()(traced)
        names = list_names([output.name for output in dropped])
        notes.append(f"{names}: left out of the outputs, as the first axis is not the batch")


def as_module(models: Any) -> Any:
    """Several modules by name become one, whose weights' names begin with theirs."""
    try:
        return models if isinstance(models, torch.nn.Module) else torch.nn.ModuleDict(models)
    except (TypeError, KeyError, ValueError) as error:
        raise InputError(
            f"a {type(models).__name__} cannot be used here: {summarize(error)}",
            "give a torch.nn.Module, or a dict of them by name",
        ) from error


def copy_module(module: Any) -> Any:
    scripted = getattr(torch.jit, "ScriptModule", ())
    if any(isinstance(layer, scripted) for layer in module.modules()):
        raise InputError(
            "PyTorch cannot export a TorchScript module", "give the module that it was made from"
        )
    # Computed tensors, such as the old weight_norm leaves in its layer, refuse to be copied.
    attributes = (value for layer in module.modules() for value in vars(layer).values())
    computed = {
        id(value): value.detach().clone()
        for value in attributes
        if torch.is_tensor(value) and not value.is_leaf
    }
    try:
        return copy.deepcopy(module, computed).to("cpu", torch.float32)
    except Exception as error:
        raise InputError(f"{type(module).__name__} cannot be copied: {summarize(error)}") from error


@torch.inference_mode(False)
def save_module(module: Any, example: object, path: Path) -> list[str]:
    """The example fixes every size but the batch. Gives notes, and leaves the module as it is."""
    notes: list[str] = []
    # A copy of a parameter has lost its hooks.
    faults, model = find_lost_settings(module), copy_module(module)
    call = Call(model, example)
    direct, nested = rehearse(call, faults)
    traced = trace_module(call, call.examples, direct + nested, faults)
    drop_unbatched(traced, nested, notes)
    save(traced, model, find_ties(model), model, path)
    return notes


def read_initializers(model: Path, names: list[str]) -> Tensors:
    stored = onnx.load(model, load_external_data=False).graph.initializer if names else ()
    return {
        tensor.name: torch.tensor(onnx.numpy_helper.to_array(tensor, str(model.parent)))
        for tensor in stored
        if tensor.name in names
    }


def load_weights(module: Any, path: Path, model: Path) -> None:
    """A tied weight is in the file once, and so `load_state_dict` would find names missing."""
    state, weights = module.state_dict(), load_file(path)
    floats = [n for n in dict.fromkeys(find_ties(module).values()) if state[n].is_floating_point()]
    # A run holds neither what its loss does not need, nor what was folded into its program.
    weights |= read_initializers(model, [name for name in floats if name not in weights])
    for name in floats:
        if name not in weights or weights[name].shape != state[name].shape:
            raise InputError(
                f"the run has no '{name}' of the shape {list(state[name].shape)}",
                "give the module that was compiled, or one like it",
            )
    module.load_state_dict({name: weights[name] for name in state if name in weights}, strict=False)
