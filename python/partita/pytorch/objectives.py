"""Captures losses, which are functions of some modules and a batch, into one graph."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from partita.errors import InputError
from partita.pytorch.layers import find_lost_settings
from partita.pytorch.modules import Tensors, as_module, copy_module, rehearse
from partita.pytorch.saving import find_ties, save
from partita.pytorch.tracing import Example, Wrapper, trace_module

Loss = Callable[[Any, Any], Any]
DIFFERENTIATING = (torch.autograd.grad, torch.autograd.backward, torch.Tensor.backward)


class NoInnerGradients(TorchFunctionMode):
    def __torch_function__(
        self, function: Callable[..., Any], types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        if function in DIFFERENTIATING:
            raise RuntimeError(
                f"it calls {function.__name__}(), and a gradient inside a loss, such as a gradient "
                "penalty, is not supported"
            )
        return function(*arguments, **(keywords or {}))


def input_name(path: Sequence[Any]) -> str:
    keys = [getattr(step, "key", getattr(step, "idx", getattr(step, "name", ""))) for step in path]
    name = "_".join(map(str, keys))
    return name if keys and isinstance(keys[0], str) else f"input_{name or 0}"


class Losses(Wrapper):
    """Calls each loss in turn. Whatever in the batch is no array stays as it is."""

    def __init__(self, models: Any, losses: Mapping[str, Loss], example: object) -> None:
        super().__init__(models)
        self.losses, self.title = losses, "the loss"
        batch = dict(example) if isinstance(example, Mapping) else example
        leaves, self.structure = pytree.tree_flatten_with_path(batch)
        self.leaves = {input_name(path): leaf for path, leaf in leaves}
        self.examples = {}
        for name, leaf in self.leaves.items():
            if isinstance(leaf, torch.Tensor | np.ndarray):
                tensor = torch.as_tensor(leaf).detach().cpu()
                if tensor.ndim == 0 or len(tensor) == 0:
                    raise InputError(f"the example's '{name}' has no samples")
                tensor = tensor.float() if tensor.is_floating_point() else tensor
                self.examples[name] = Example(tensor, ())

    def repeat_examples(self, count: int) -> None:
        """A loss may depend on the size of the batch, so it is captured at that very size."""
        self.examples = {
            name: Example(each.tensor[torch.arange(count) % len(each.tensor)], ())
            for name, each in self.examples.items()
        }

    def outputs_for(self, *inputs: torch.Tensor) -> tuple[Tensors, Tensors]:
        leaves = self.leaves | dict(zip(self.examples, inputs, strict=True))
        outputs: Tensors = {}
        for name, loss in self.losses.items():
            with NoInnerGradients():
                result = loss(self.model, pytree.tree_unflatten(leaves.values(), self.structure))
            results = dict(result) if isinstance(result, Mapping) else {"loss": result}
            value = results.pop("loss", None)
            if not torch.is_tensor(value) or value.numel() != 1 or not value.is_floating_point():
                raise TypeError("it must return a scalar, or a dict that has one as 'loss'")
            for key, each in [(name, value), *results.items()]:
                if key in outputs or key in leaves:
                    raise ValueError(f"'{key}' names a result, and also an input or another result")
                outputs[key] = torch.as_tensor(each).clone()
        return outputs, {}

    def call(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(self.outputs_for(*inputs)[0].values())


@torch.inference_mode(False)
def save_losses(
    models: Any, losses: Mapping[str, Loss], example: object, batch: int | None, path: Path
) -> tuple[list[str], list[str]]:
    """Names the results beside the losses, and the unread inputs. The modules stay as they are."""
    given = as_module(models)
    faults, model = find_lost_settings(given), copy_module(given)
    for module in model.values() if isinstance(model, torch.nn.ModuleDict) else ():
        learns = [each.requires_grad for each in module.parameters()]
        if learns and not any(learns):
            module.eval()
    call = Losses(model, losses, example)
    outputs, _ = rehearse(call, faults)
    if batch is not None:
        call.repeat_examples(batch)
    traced = trace_module(call, call.examples, outputs, faults)
    save(traced, model, find_ties(model), model, path)
    unread = [str(each.name) for each in traced.graph.inputs if not each.uses()]
    return [name for name in outputs if name not in losses], unread
