"""Layers that PyTorch's exporter mishandles, and the settings of theirs that it drops."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, cast

import torch
from onnxscript.function_libs.torch_lib.ops.core import aten_squeeze_dim, aten_unbind
from onnxscript.function_libs.torch_lib.tensor_typing import TTensor
from torch.nn.modules.batchnorm import _BatchNorm as BatchNorm

DEFAULT_MOMENTUM = 0.1


def translate_unbind(self: TTensor, dim: int = 0) -> Sequence[TTensor]:
    """Some versions of onnxscript fail on one part, which the state of a one-layer RNN is."""
    if cast(Any, self).shape[dim] == 1:
        return [aten_squeeze_dim(self, dim)]
    return cast(Sequence[TTensor], aten_unbind(self, dim))


def look_up_bags(
    layer: Any, input: torch.Tensor, offsets: object = None, per_sample_weights: Any = None
) -> torch.Tensor:
    """The exporter writes a loop over the bags, if anything. The names are `EmbeddingBag`'s."""
    if input.ndim != 2 or offsets is not None:
        raise ValueError("EmbeddingBag needs one bag in each row, padded with its padding_idx")
    rows = torch.nn.functional.embedding(
        input, layer.weight, max_norm=layer.max_norm, norm_type=layer.norm_type
    )
    if per_sample_weights is not None:
        rows = rows * per_sample_weights[..., None]
    if layer.padding_idx is None:
        return rows.amax(1) if layer.mode == "max" else getattr(rows, layer.mode)(1)
    kept = (input != layer.padding_idx)[..., None]
    count = kept.to(rows.dtype).sum(1)
    if layer.mode == "max":
        return torch.where(count > 0, torch.where(kept, rows, -torch.inf).amax(1), 0.0)
    total = torch.where(kept, rows, 0.0).sum(1)
    return total / count.clamp(min=1) if layer.mode == "mean" else total


def simplify_layers(model: Any) -> None:
    for module in model.modules():
        if type(module).forward is torch.nn.EmbeddingBag.forward:
            module.forward = partial(look_up_bags, module)
        # A global pool may otherwise export as a gather from the flattened batch.
        for rank, kind in enumerate((torch.nn.AdaptiveAvgPool1d, torch.nn.AdaptiveAvgPool2d), 1):
            if isinstance(module, kind) and module.output_size in (1, (1,) * rank):
                module.forward = partial(torch.mean, dim=tuple(range(-rank, 0)), keepdim=True)


def dropped_settings(layer: Any) -> Iterator[str]:
    if isinstance(layer, torch.nn.RNNBase):
        if layer.training and layer.dropout and layer.num_layers > 1:
            yield "dropout between recurrent layers is left out; put nn.Dropout between single ones"
    elif isinstance(layer, BatchNorm):
        if layer.training and layer.track_running_stats and layer.momentum is None:
            yield f"momentum=None becomes {DEFAULT_MOMENTUM}, and not a plain average"
    elif isinstance(layer, torch.nn.Embedding | torch.nn.EmbeddingBag):
        trains = layer.weight.requires_grad
        if trains and isinstance(layer, torch.nn.Embedding) and layer.padding_idx is not None:
            yield "the row at padding_idx trains if its token affects the loss"
        if trains and layer.scale_grad_by_freq:
            yield "scale_grad_by_freq is ignored"


def list_names(names: Sequence[str]) -> str:
    return f"'{names[0]}'" + (f" and {len(names) - 1} more" if len(names) > 1 else "")


def note_dropped_settings(model: Any) -> list[str]:
    layers: dict[str, list[str]] = {}
    for name, layer in model.named_modules():
        for setting in dropped_settings(layer):
            layers.setdefault(setting, []).append(name or type(layer).__name__)
    return [f"{list_names(names)}: {setting}" for setting, names in layers.items()]
