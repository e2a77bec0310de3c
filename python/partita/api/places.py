"""Paths for the tool: the caller's own, or temporary ones for what the caller has in memory."""

import os
import shutil
import sys
import tempfile
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from partita.errors import InputError, summarize

if TYPE_CHECKING:
    import onnx
    import torch
    from numpy.typing import ArrayLike, NDArray

FilePath: TypeAlias = str | os.PathLike[str]
Model: TypeAlias = "FilePath | onnx.ModelProto | torch.nn.Module | Mapping[str, torch.nn.Module]"
Arrays: TypeAlias = "ArrayLike | tuple[ArrayLike, ...] | Mapping[str, ArrayLike]"
Data: TypeAlias = "FilePath | Arrays | torch.utils.data.TensorDataset"


class Place(os.PathLike[str]):
    """The given path, or else `name` in a folder that lasts as long as this object."""

    def __init__(self, given: FilePath | None, name: str = "") -> None:
        self.removal = None
        if given is None:
            given = Path(tempfile.mkdtemp(prefix="partita-"), name)
            self.removal = weakref.finalize(self, shutil.rmtree, given.parent, ignore_errors=True)
        self.path = Path(given).absolute()
        # It may be a temporary one's, which must then last too.
        self.given = given
        # Of a captured loss: the parts of its batch that it does not look at.
        self.unread: list[str] = given.unread if isinstance(given, Place) else []

    def keep(self) -> bool:
        """Lets the folder outlast this object. Tells whether it would not have."""
        return self.removal is not None and self.removal.detach() is not None

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return repr(str(self.path))


def is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def is_instance(value: object, library: str, kind: str) -> bool:
    """Whoever has such a value has imported its library, so we need not."""
    return library in sys.modules and isinstance(value, getattr(sys.modules[library], kind))


def save_proto(model: Any, path: Path) -> None:
    import onnx

    if any(map(onnx.external_data_helper.uses_external_data, model.graph.initializer)):
        raise InputError(
            "this ModelProto was loaded without its external data", "give its file's path instead"
        )
    if sum(tensor.ByteSize() for tensor in model.graph.initializer) < 2**30:
        onnx.save(model, path)
        return
    # A file holds at most 2 GiB, and moving the weights out of a model alters it.
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    onnx.save(copy, path, save_as_external_data=True, location=f"{path.name}.data")


def place_model(model: Any, example: object = None) -> Place:
    is_module = is_instance(model, "torch.nn", "Module")
    if is_module and example is None:
        raise InputError("a torch.nn.Module needs example=", "give its inputs for a few samples")
    if example is not None and not is_module:
        raise InputError("example= is only for a torch.nn.Module")
    if is_path(model):
        return Place(model)
    place = Place(None, "model.onnx")
    if is_module:
        from partita.pytorch.modules import save_module

        for note in save_module(model, example, place.path):
            print(f"warning: {note}", file=sys.stderr)
    elif is_instance(model, "onnx", "ModelProto"):
        save_proto(model, place.path)
    else:
        raise InputError(
            f"a {type(model).__name__} is not a model",
            "give a path, an onnx.ModelProto or a torch.nn.Module",
        )
    return place


def array_of(name: str, value: Any) -> "NDArray[Any]":
    import numpy as np

    # NumPy lacks most of the narrow floats.
    if is_instance(value, "torch", "Tensor") and value.is_floating_point() and value.itemsize < 4:
        value = value.float()
    try:
        array = np.asarray(
            value.numpy(force=True) if is_instance(value, "torch", "Tensor") else value
        )
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(
            f"the data's '{name}' is not one array: {summarize(error)}",
            "give dense samples of one shape",
        ) from error
    if array.dtype.kind not in "biuf":
        raise InputError(f"the data's '{name}' holds {array.dtype}, and not numbers")
    # safetensors would write a strided array's memory as it lies.
    return np.ascontiguousarray(array)


def place_arrays(arrays: Mapping[str, Any]) -> Place:
    from safetensors.numpy import save_file

    stored = {name: array_of(name, value) for name, value in arrays.items()}
    place = Place(None, "data.safetensors")
    save_file(stored, place.path)
    return place
