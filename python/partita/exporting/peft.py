"""Writes a run's adapters as PEFT saves its own."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from safetensors.numpy import load_file, save_file

from partita.errors import InputError, summarize
from partita.files import staging
from partita.huggingface.record import ModelFile
from partita.launching.supervising import newest_step

LEFT, RIGHT, SCALE = "#lora_left", "#lora_right", "#lora_scale"
PREFIX = "base_model.model."
MERGE = "export a folder or an .onnx file, in which they are merged"


def checksum_of(tensor: np.ndarray) -> str:
    bits = tensor.reshape(-1).view(f"u{tensor.itemsize}").astype(np.uint64)
    return f"{(bits * (2 * np.arange(bits.size, dtype=np.uint64) + 1)).sum():016x}"


def read_checkpoint(run: Path) -> dict[str, np.ndarray]:
    folder = (
        run if (run / "checkpoint.json").exists() else run / f"checkpoint-{newest_step(run):08}"
    )
    try:
        checksums = json.loads((folder / "checkpoint.json").read_bytes())["checksums"]["weights"]
        tensors: dict[str, np.ndarray] = load_file(folder / "weights.safetensors")
    except Exception as error:
        raise InputError(f"{run} has no checkpoint that can be read: {summarize(error)}") from error
    if {name: checksum_of(tensor) for name, tensor in tensors.items()} != checksums:
        raise InputError(f"{folder} does not match its checksums", "export an earlier checkpoint")
    return tensors


def build_skeleton(config: dict[str, Any]) -> Any:
    kind = getattr(transformers, config["architectures"][0])
    with torch.device("meta"):
        return kind(kind.config_class.from_dict(config))


def factors_of(layer: Any, left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """PEFT's A and B. GPT-2's layers store a weight with its inputs first."""
    if isinstance(layer, transformers.Conv1D):
        return left.T, right.T
    return right, left.reshape(*left.shape, *[1] * (right.ndim - 2))


def export_adapters(run: Path, model: Path, output: Path) -> None:
    file, tensors = ModelFile.read(model), read_checkpoint(run)
    if not file.config:
        raise InputError(f"{model} is not from 'partita import', so PEFT has no model for it")
    if SCALE not in tensors:
        raise InputError(f"{run} has no adapters", "only a run with --lora has")
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise InputError(
            f"{output} exists, and is not an empty folder", "choose another name with -o"
        )
    skeleton, scale = build_skeleton(file.config), float(tensors.pop(SCALE))
    state, saved, targets, rank = skeleton.state_dict(), {}, [], 0
    for weight in sorted(name.removesuffix(LEFT) for name in tensors if name.endswith(LEFT)):
        left, right = tensors.pop(weight + LEFT), tensors.pop(weight + RIGHT)
        if left.ndim > 2 or not weight.endswith(".weight"):
            raise InputError(
                f"'{weight}' is no layer of its own, as PEFT needs for adapters", MERGE
            )
        if weight not in state or state[weight].shape != (len(left), *right.shape[1:]):
            raise InputError(f"{run} is a run of another model: {model} has no such '{weight}'")
        targets.append(name := weight.removesuffix(".weight"))
        rank = len(right)
        for letter, factor in zip(
            "AB", factors_of(skeleton.get_submodule(name), left, right), strict=True
        ):
            saved[f"{PREFIX}{name}.lora_{letter}.weight"] = np.ascontiguousarray(factor)
    # What is left was trained in full, and PEFT replaces whole modules.
    whole = sorted({name.rpartition(".")[0] for name in tensors})
    for name in sorted({*tensors, *(name for name in state if name.rpartition(".")[0] in whole)}):
        if name not in state or name not in tensors:
            raise InputError(
                f"PEFT can hold '{name}' only as part of a module that is all trained", MERGE
            )
        saved[PREFIX + name] = tensors[name]
    config = {
        "peft_type": "LORA",
        "base_model_name_or_path": file.record.get("source"),
        "r": rank,
        "lora_alpha": round(scale * rank, 5),
        "target_modules": targets,
        "modules_to_save": whole or None,
        "fan_in_fan_out": isinstance(skeleton.get_submodule(targets[0]), transformers.Conv1D),
        "task_type": "CAUSAL_LM"
        if skeleton.can_generate() and not skeleton.config.is_encoder_decoder
        else None,
        "inference_mode": True,
    }
    output.mkdir(exist_ok=True)
    with staging(output) as folder:
        save_file(saved, folder / "adapter_model.safetensors", {"format": "pt"})
        (folder / "adapter_config.json").write_text(json.dumps(config, indent=2) + "\n")
