"""Gives the parts of a model that decide in Python a form that decides in the graph."""

import inspect
from functools import partial
from typing import Any

import torch
from torch.nn.modules.batchnorm import _BatchNorm as BatchNorm
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS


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


def drop_layer(rate: float, layer: object, arguments: Any, keywords: Any, result: Any) -> Any:
    """LayerDrop likewise, with one draw for the whole batch."""
    before = arguments[0] if arguments else keywords["hidden_states"]
    is_kept = torch.nn.functional.dropout(before.new_ones(1), rate, training=True) > 0
    if torch.is_tensor(result):
        return torch.where(is_kept, result, before)
    return torch.where(is_kept, result[0], before), *result[1:]


def set_modes(model: Any, dropout: bool, faults: list[str]) -> None:
    model.train(dropout)
    for module in model.modules():
        if isinstance(module, BatchNorm):
            module.train()
        elif dropout and hasattr(module, "layerdrop"):
            rate, module.layerdrop = module.layerdrop, Never()
            layers = getattr(module, "layers", ())
            for layer in layers if rate > 0 else ():
                layer.register_forward_hook(partial(drop_layer, rate), with_kwargs=True)
            if rate > 0 and not layers:
                faults.append(
                    f"{type(module).__name__} has LayerDrop, which --no-dropout leaves out"
                )
        elif dropout and type(module).__name__.endswith("DropPath"):
            module.forward = partial(drop_samples, getattr(module, "drop_prob", None) or 0.0)


def fix_audio_encoder(model: Any, notes: list[str]) -> None:
    """wav2vec 2.0 and its kin draw SpecAugment in NumPy, and keep LayerDrop in their config."""
    config = model.config
    if not hasattr(config, "conv_stride"):
        return
    if getattr(config, "apply_spec_augment", False):
        notes.append("SpecAugment is left out of training")
    config.apply_spec_augment = False
    rate, vars(config)["layerdrop"] = config.layerdrop, Never()
    for layer in model.base_model.encoder.layers if rate > 0 and model.training else ():
        layer.register_forward_hook(partial(drop_layer, rate), with_kwargs=True)
    # Otherwise it asks for the gradient of the sound itself, for the sake of checkpointing.
    model.base_model.feature_extractor._requires_grad = False


def rotate_for_length(rotary: Any, x: torch.Tensor, position_ids: torch.Tensor) -> Any:
    """The `forward` of rotary positions whose frequencies depend on the length."""
    length, compute = position_ids.max() + 1, ROPE_INIT_FUNCTIONS[rotary.rope_type]
    if rotary.rope_type == "longrope":
        limit = rotary.config.rope_parameters["original_max_position_embeddings"]
        frequencies = torch.where(length > limit, rotary.long_inv_freq, rotary.inv_freq)
    else:
        frequencies = compute(rotary.config, x.device, seq_len=length)[0]
    # It reads `inv_freq`, and an entry of the instance hides that buffer.
    vars(rotary)["inv_freq"] = frequencies
    try:
        with torch.no_grad():
            return inspect.unwrap(type(rotary).forward)(rotary, x, position_ids)
    finally:
        del vars(rotary)["inv_freq"]


def fix_rotations(model: Any) -> None:
    for module in model.modules():
        kind = getattr(module, "rope_type", None)
        if kind not in ("longrope", "dynamic") or not hasattr(module, "inv_freq"):
            continue
        if kind == "longrope":
            past = module.config.rope_parameters["original_max_position_embeddings"] + 1
            frequencies = ROPE_INIT_FUNCTIONS[kind](module.config, "cpu", seq_len=past)[0]
            module.register_buffer("long_inv_freq", frequencies, persistent=False)
        module.forward = partial(rotate_for_length, module)


def count_choices(choices: torch.Tensor, minlength: int) -> torch.Tensor:
    """`bincount` for a router's loss, where the result cannot be longer than `minlength`."""
    return (choices[:, None] == torch.arange(minlength)).sum(0)
