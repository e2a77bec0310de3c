"""Makes a model's ONNX file and data, and trains it in PyTorch in float64."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from safetensors.torch import load_file, save_file
from torch.nn import functional

from bench.gpu_check.cases import Model
from bench.gpu_check.payload.comparing import STEPS, Results, sample
from partita.huggingface.importing import import_model
from partita.huggingface.source import auto_class
from partita.huggingface.tasks import TASKS, Request

RATE, DECAY = 1e-3, 0.01
IGNORED = -100
# Those below it are special: PyTorch gives the padding's embedding no gradient.
FIRST_TOKEN = 3


def draw_data(model: Model, config: Any) -> dict[str, torch.Tensor]:
    samples, positions = STEPS * model.batch, torch.arange(model.positions)
    if model.task == "image-classification":
        pixels = torch.randn(samples, 3, config.image_size, config.image_size)
        return {"pixel_values": pixels, "labels": torch.randint(config.num_labels, (samples,))}

    def tokens() -> torch.Tensor:
        return torch.randint(FIRST_TOKEN, config.vocab_size, (samples, model.positions))

    data = {"input_ids": tokens()}
    if model.is_packed:
        starts = torch.where(torch.rand(samples, model.positions) < 0.02, positions, 0)
        data["position_ids"] = positions - starts.cummax(1).values
        data["labels"] = data["input_ids"].masked_fill(data["position_ids"] == 0, IGNORED)
    elif model.task != "causal-lm":
        is_text = positions < torch.randint(model.positions // 4, model.positions, (samples, 1))
        data |= {"attention_mask": is_text.long(), "labels": tokens().where(is_text, IGNORED)}
    if model.task == "seq2seq-lm":
        data["decoder_input_ids"] = tokens()
    return data


def size_flags(model: Model) -> list[object]:
    names = {"image-classification": [], "seq2seq-lm": ["seq", "decoder_seq"]}
    sizes = (f"--dim={name}={model.positions}" for name in names.get(model.task, ["seq"]))
    return ["--loss", TASKS[model.task].loss, "--batch", model.batch, *sizes]


def route_by_token(mixtral: Any) -> None:
    """Gives each token clear favourites, as rounding would settle a near tie either way."""
    (layer,) = mixtral.layers
    router, table = layer.mlp.gate.weight.data, mixtral.embed_tokens.weight.data
    experts = len(router)
    table[:, :experts] = torch.rand(len(table), experts).argsort() / 2 - 1
    layer.self_attn.o_proj.weight.data[:experts] = 0
    router.copy_(torch.eye(*router.shape))


def save_weights(model: Model, config: Any, folder: Path) -> None:
    module = auto_class(TASKS[model.task]).from_config(config)
    for parameter in module.parameters():
        # A zero bias hides a fault, and values of 16 bits halve the archive.
        parameter.data = (parameter + 0.02 * torch.randn_like(parameter)).bfloat16().float()
    if model.kind == "mixtral":
        route_by_token(module.model)
    module.save_pretrained(folder)


def write(model: Model, folder: Path, *, has_weights: bool) -> None:
    """Writes config.json, model.onnx and data.safetensors."""
    torch.manual_seed(0)
    special = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    config = transformers.AutoConfig.for_model(model.kind, **special, **model.settings)
    config.save_pretrained(folder)
    if has_weights:
        save_weights(model, config, folder)
    request = Request(
        str(folder), model.task, None, has_weights, model.has_dropout, packed=model.is_packed
    )
    import_model(request, folder / "model.onnx")
    metadata = {"packed": "true"} if model.is_packed else None
    save_file(draw_data(model, config), folder / "data.safetensors", metadata)


def load_in_float64(model: Model, folder: Path) -> Any:
    module = auto_class(TASKS[model.task]).from_pretrained(
        folder,
        dtype=torch.float64,
        # Only eager attention caps its scores, and it cannot hold those of a long sequence.
        attn_implementation="sdpa" if model.kind == "llama" else "eager",
        experts_implementation="eager",
    )
    # BatchNorm trains, and these models have no dropout.
    return module.train(model.task == "image-classification")


def train_in_pytorch(model: Model, folder: Path) -> Results:
    module, data = load_in_float64(model, folder), load_file(folder / "data.safetensors")
    optimizer = torch.optim.AdamW(module.parameters(), lr=RATE, weight_decay=DECAY)
    losses, norms = [], []
    for step in range(STEPS):
        batch = {name: tensor.split(model.batch)[step] for name, tensor in data.items()}
        labels = batch.pop("labels") if "labels" in batch else batch["input_ids"]
        # With a cache, transformers does not look for packed samples.
        settings = {"use_cache": False} if "input_ids" in batch else {}
        batch = {name: x.double() if x.is_floating_point() else x for name, x in batch.items()}
        logits = module(**batch, **settings).logits
        if model.task == "causal-lm":
            logits, labels = logits[:, :-1], labels[:, 1:]
        loss = functional.cross_entropy(logits.flatten(0, -2), labels.flatten())
        optimizer.zero_grad()
        loss.backward()
        norms.append(torch.nn.utils.clip_grad_norm_(module.parameters(), torch.inf).item())
        losses.append(loss.item())
        optimizer.step()
    moments = {
        name: sample(optimizer.state[parameter]["exp_avg"].numpy())
        for name, parameter in module.named_parameters()
    }
    return moments | {"loss": np.array(losses), "grad_norm": np.array(norms)}
