"""Gives a traced graph its weights, under their names in `state_dict()`, and writes the files."""

import ctypes
from collections.abc import Container, Mapping
from pathlib import Path
from typing import Any

import onnx_ir as ir
import torch

from partita.files import staging
from partita.pytorch.gradients import find_detached

# PyTorch's own mark, which the compiler reads from any export.
KIND = "pkg.torch.export.graph_signature.InputSpec.kind"
PAGE_BYTES, MADV_PAGEOUT = 4096, 21
HALF_TYPES = {torch.bfloat16: ir.DataType.BFLOAT16, torch.float16: ir.DataType.FLOAT16}


def data_file(path: Path) -> Path:
    return path.with_name(f"{path.name}.data")


def find_ties(model: Any, copies: Container[str] = ()) -> dict[str, str]:
    """For each name in the state, the name that its tensor is saved under: none of `copies`."""
    state = model.state_dict(keep_vars=True)
    saved: dict[int, str] = {}
    for name in sorted(state, key=lambda name: name in copies):
        saved.setdefault(id(state[name]), name)
    return {name: saved[id(tensor)] for name, tensor in state.items()}


def declare_state(
    graph: ir.Graph,
    model: Any,
    ties: dict[str, str],
    location: str,
    halves: Mapping[str, torch.dtype],
) -> list[ir.ExternalTensor]:
    """Makes each saved tensor one initializer, even if unused, and lays out the data file."""
    state = model.state_dict(keep_vars=True)
    traced = {name: graph.initializers.pop(name) for name in state if name in graph.initializers}
    tensors, end = [], 0
    for name in dict.fromkeys(ties.values()):
        kind = halves.get(name, state[name].dtype)
        element = HALF_TYPES.get(kind) or ir.DataType.from_numpy(
            torch.empty(0, dtype=kind).numpy().dtype
        )
        shape, length = ir.Shape(state[name].shape), state[name].numel() * kind.itemsize
        offset = end + -end % PAGE_BYTES
        end = offset + length
        tensors.append(ir.ExternalTensor(location, offset, length, element, shape=shape, name=name))
        value = ir.val(name, element, shape, const_value=tensors[-1])
        graph.register_initializer(value)
    for name, value in traced.items():
        ir.convenience.replace_all_uses_with(value, graph.initializers[ties[name]])
    detached = find_detached(graph)
    for name in set(ties.values()):
        value = graph.initializers[name]
        trains = state[name].requires_grad and value not in detached
        value.metadata_props[KIND] = "PARAMETER" if trains else "BUFFER"
    return tensors


def widen_on_reading(graph: ir.Graph) -> None:
    """The graph was traced in float32, and still computes in that."""
    for value in graph.initializers.values():
        if value.dtype in HALF_TYPES.values() and (uses := list(value.uses())):
            cast = ir.node("Cast", [value], {"to": ir.DataType.FLOAT}, name=f"{value.name}/widen")
            cast.outputs[0].name = f"{value.name}.float32"
            graph.insert_before(graph[0], cast)
            for node, index in uses:
                node.replace_input_with(index, cast.outputs[0])


def page_out(tensor: torch.Tensor) -> None:
    """One that is mapped from a file gives its memory back. Any other keeps its values too."""
    skipped = tensor.data_ptr() % PAGE_BYTES
    start, size = tensor.data_ptr() - skipped, tensor.nbytes + skipped
    ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(size), MADV_PAGEOUT)


def write_weights(loaded: Any, tensors: list[ir.ExternalTensor], path: Path) -> None:
    """Converts one tensor at a time."""
    state = loaded.state_dict()
    with path.open("wb") as file:
        for tensor in tensors:
            value = state[tensor.name]
            if value.is_floating_point() and tensor.dtype not in HALF_TYPES.values():
                value = value.float()
            file.seek(tensor.offset)
            file.write(value.reshape(-1).view(torch.uint8).numpy().data)
            page_out(state[tensor.name])


def save(
    traced: ir.Model,
    model: Any,
    ties: dict[str, str],
    loaded: Any,
    path: Path,
    halves: Mapping[str, torch.dtype] | None = None,
) -> None:
    """`model` was traced, and `loaded` has its values. If that is None, no data file is written.

    `halves` names the tensors that stay in 16 bits.
    """
    data = data_file(path).name
    tensors = declare_state(traced.graph, model, ties, data, halves or {})
    if halves:
        widen_on_reading(traced.graph)
    traced.metadata_props["partita.initializers"] = "exact"
    with staging(path.parent) as folder:
        if loaded is not None:
            write_weights(loaded, tensors, folder / data)
        (folder / path.name).write_bytes(ir.to_proto(traced).SerializeToString())
