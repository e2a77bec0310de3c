"""Turns a job whose loss is a function into a model, and into flags that name its outputs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from partita.api.places import Place
from partita.errors import InputError


@dataclass(frozen=True)
class Update:
    """One of several in a step: `loss(models, batch)` trains the weights that `train` matches."""

    loss: Callable[[Any, Any], Any]
    train: str | Sequence[str]


def is_objective(job: Mapping[str, Any]) -> bool:
    return callable(job.get("loss")) or job.get("updates") is not None


def name_updates(updates: Sequence[Update]) -> dict[str, Update]:
    """Each is logged under the name of its function, if that tells it from the others."""
    if not updates or not all(isinstance(each, Update) and each.train for each in updates):
        raise InputError("updates= takes a list of partita.Update(loss, train=GLOB)")
    names = [getattr(each.loss, "__name__", "") for each in updates]
    return {
        name
        if name.isidentifier() and name != "loss" and names.count(name) == 1
        else f"loss_{n}": u
        for n, (name, u) in enumerate(zip(names, updates, strict=True))
    }


def capture(models: Any, example: object, job: Mapping[str, Any]) -> tuple[Place, dict[str, Any]]:
    from partita.pytorch.objectives import save_losses

    flags = dict(job)
    loss, updates = flags.pop("loss", None), flags.pop("updates", None)
    if loss is not None and updates is not None:
        raise InputError("give either loss= or updates=")
    if example is None:
        raise InputError("a loss that is a function needs example=", "give a batch of its data")
    batch = flags.get("batch")
    if batch is not None and not (str(batch).isdecimal() and int(batch) > 0):
        raise InputError(f"batch= is {batch!r}, and must be a positive whole number")
    named = {} if updates is None else name_updates(updates)
    losses = {name: each.loss for name, each in named.items()} or {"loss": loss}
    place = Place(None, "model.onnx")
    metrics, place.unread = save_losses(models, losses, example, batch and int(batch), place.path)
    turns = [
        f"{name}={glob}"
        for name, each in named.items()
        for glob in ([each.train] if isinstance(each.train, str) else each.train)
    ]
    return place, flags | {
        "loss": f"output:{next(iter(losses))}",
        "metric": metrics,
        "update": turns,
    }
