"""Published architectures at tiny sizes, and the three ways in which people export them."""

import warnings
from functools import partial

import torch
from jobs import Job
from safetensors.torch import save_file
from torch import nn
from torch.nn import functional
from workloads import BATCH, IGNORED, POSITIONS, SAMPLES, Workload, random_tokens

VOCABULARY, CLASSES, ANSWER_POSITIONS = 67, 5, 9
WIDTHS = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4}
TEXT = WIDTHS | {"num_hidden_layers": 2, "vocab_size": VOCABULARY, "max_position_embeddings": 20}
GROUPED = TEXT | {"num_key_value_heads": 2, "head_dim": 8}
TWO_STACKS = {"vocab_size": VOCABULARY, "d_model": 32, "decoder_start_token_id": 2} | {
    f"{stack}_{name}": size
    for stack in ("encoder", "decoder")
    for name, size in (("layers", 2), ("attention_heads", 4), ("ffn_dim", 48))
}


class Logits(nn.Module):
    def __init__(self, model, names):
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs):
        cache = {"use_cache": False} if hasattr(self.model.config, "use_cache") else {}
        return self.model(**dict(zip(self.names, inputs, strict=True)), **cache).logits


def padded_text():
    """Padding has the token 1, and no other position has a special token."""
    mask = (torch.arange(POSITIONS) < torch.randint(3, POSITIONS + 1, (SAMPLES, 1))).long()
    tokens = random_tokens(VOCABULARY - 3) + 3
    return {"input_ids": tokens.where(mask == 1, 1), "attention_mask": mask}


def answers():
    return torch.randint(3, VOCABULARY, (SAMPLES, ANSWER_POSITIONS))


def images(side):
    return {"pixel_values": torch.randn(SAMPLES, 3, side, side)}


def data_for(head, config):
    """The inputs, the loss and the labels."""
    classes = torch.randint(CLASSES, (SAMPLES,))
    match head:
        case "CausalLM":
            return {"input_ids": random_tokens(VOCABULARY - 3) + 3}, "causal-lm", None
        case "MaskedLM":
            text = padded_text()
            asked = (torch.rand(SAMPLES, POSITIONS) < 0.5) & (text["attention_mask"] == 1)
            return text, "cross-entropy", random_tokens(VOCABULARY).where(asked, IGNORED)
        case "SequenceClassification":
            return padded_text(), "cross-entropy", classes
        case "Seq2SeqLM":
            return padded_text() | {"decoder_input_ids": answers()}, "cross-entropy", answers()
        case "SpeechSeq2Seq":
            sound = torch.randn(SAMPLES, config.num_mel_bins, 2 * config.max_source_positions)
            inputs = {"input_features": sound, "decoder_input_ids": answers()}
            return inputs, "cross-entropy", answers()
        case "ImageClassification":
            return images(config.image_size), "cross-entropy", classes
    raise ValueError(head)


def from_transformers(kind, head, **sizes):
    import transformers  # Slow to import.

    special = {"bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2}
    config = transformers.AutoConfig.for_model(kind, num_labels=CLASSES, **special, **sizes)
    forms = {"experts_implementation": "batched_mm"}
    if kind in ("swin", "t5"):  # PyTorch cannot export their default attention.
        forms["attn_implementation"] = "eager"
    model = getattr(transformers, f"AutoModelFor{head}").from_config(config, **forms)
    inputs, loss, labels = data_for(head, config)
    return Workload(Logits(model, list(inputs)), inputs, loss, labels)


class UNet(nn.Module):
    def __init__(self):
        super().__init__()

        def block(before, after):
            convolution = nn.Conv2d(before, after, 3, padding=1, bias=False)
            return nn.Sequential(convolution, nn.BatchNorm2d(after), nn.SiLU())

        self.first, self.second, self.bottom = block(3, 4), block(4, 8), block(8, 8)
        self.widen = nn.ConvTranspose2d(8, 8, 2, stride=2)
        self.third, self.fourth, self.head = block(16, 4), block(8, 4), nn.Conv2d(4, 2, 1)

    def forward(self, image):
        large = self.first(image)
        middle = self.second(functional.max_pool2d(large, 2))
        small = self.bottom(functional.avg_pool2d(middle, 2))
        middle = self.third(torch.cat([self.widen(small), middle], 1))
        larger = functional.interpolate(middle, scale_factor=2, mode="bilinear")
        return self.head(self.fourth(torch.cat([larger, large], 1)))


def unet():
    return Workload(UNet(), images(16), "bce", torch.rand(SAMPLES, 2, 16, 16).round())


def from_torchvision(name):
    from torchvision import models
    from torchvision.models import convnext, efficientnet

    plain = {"stochastic_depth_prob": 0.0, "num_classes": CLASSES}
    stages = [convnext.CNBlockConfig(8, 16, 1), convnext.CNBlockConfig(16, None, 2)]
    blocks = [efficientnet.MBConvConfig(*row) for row in ((1, 3, 1, 8, 8, 1), (2, 5, 2, 8, 16, 2))]
    module = {
        "mobilenet_v2": lambda: models.MobileNetV2(
            CLASSES, 0.25, [[1, 32, 1, 1], [2, 64, 2, 2]], dropout=0.0
        ),
        "efficientnet": lambda: models.EfficientNet(blocks, dropout=0.0, last_channel=24, **plain),
        "densenet": lambda: models.DenseNet(4, (2, 2), 8, 2, num_classes=CLASSES),
        "convnext": lambda: models.ConvNeXt(stages, layer_scale=0.5, **plain),
        "swin": lambda: models.SwinTransformer([2, 2], 8, [2, 2], [2, 4], [4, 4], 2.0, **plain),
    }[name]()
    return Workload(module, images(16), "cross-entropy", torch.randint(CLASSES, (SAMPLES,)))


TRANSFORMERS = {
    "qwen2": ("CausalLM", GROUPED | {"tie_word_embeddings": True}),
    "qwen3": ("CausalLM", GROUPED),
    "mistral": ("CausalLM", GROUPED | {"sliding_window": 5}),
    "gemma": ("CausalLM", GROUPED | {"num_key_value_heads": 1}),
    "gemma2": ("CausalLM", GROUPED | {"sliding_window": 5, "attn_logit_softcapping": 2.0}),
    "gpt_neox": ("CausalLM", TEXT | {"rotary_pct": 0.5}),
    "opt": ("CausalLM", TEXT | {"ffn_dim": 48, "word_embed_proj_dim": 16}),
    "phi": ("CausalLM", TEXT),
    "bloom": ("CausalLM", {"vocab_size": VOCABULARY, "hidden_size": 32, "n_head": 4}),
    "mixtral": ("CausalLM", GROUPED | {"num_local_experts": 4}),
    "t5": (
        "Seq2SeqLM",
        {"vocab_size": VOCABULARY, "d_model": 32, "d_kv": 8, "d_ff": 48, "num_heads": 4}
        | {"num_layers": 3, "decoder_start_token_id": 2},
    ),
    "distilbert": ("SequenceClassification", TEXT | {"hidden_dim": 48}),
    "roberta": ("MaskedLM", TEXT),
    "albert": ("MaskedLM", TEXT | {"embedding_size": 16}),
    "bart": ("Seq2SeqLM", TWO_STACKS | {"max_position_embeddings": 20}),
    "whisper": (
        "SpeechSeq2Seq",
        TWO_STACKS | {"num_mel_bins": 6, "max_source_positions": 10, "max_target_positions": 20},
    ),
    "swin": (
        "ImageClassification",
        {"image_size": 16, "patch_size": 2, "embed_dim": 8, "window_size": 4}
        | {"depths": [2, 2], "num_heads": [2, 4]},
    ),
    "convnext": (
        "ImageClassification",
        {"image_size": 16, "num_stages": 2, "hidden_sizes": [8, 16], "depths": [1, 2]},
    ),
    "resnet": (
        "ImageClassification",
        {"image_size": 32, "embedding_size": 8, "hidden_sizes": [16, 32], "depths": [1, 2]},
    ),
}
TORCHVISION = ("mobilenet_v2", "efficientnet", "densenet", "convnext", "swin")
BUILDERS = (
    {
        kind: partial(from_transformers, kind, head, **sizes)
        for kind, (head, sizes) in TRANSFORMERS.items()
    }
    | {f"torchvision_{name}": partial(from_torchvision, name) for name in TORCHVISION}
    | {"unet": unet}
)


def create(name):
    """No two parameters are equal, and nothing is random."""
    torch.manual_seed(0)
    created = BUILDERS[name]()
    created.module.eval()
    with torch.no_grad():
        for parameter in created.module.parameters():
            parameter += 0.04 * torch.randn_like(parameter)
    for layer in created.module.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.running_mean.normal_(0, 0.1)
            layer.running_var.uniform_(0.8, 1.2)
    return created


def batch_norms(module):
    return [layer for layer in module.modules() if isinstance(layer, nn.BatchNorm2d)]


def train_batch_norms(module):
    for layer in batch_norms(module):
        layer.train()


def symbolic_sizes(inputs):
    def of(name, tensor):
        positions = "decoder_seq" if name.startswith("decoder") else "seq"
        return {0: "batch"} | ({} if tensor.is_floating_point() else {1: positions})

    return {name: of(name, tensor) for name, tensor in inputs.items()}


def export_by_import(workload, path):
    from partita.huggingface.importing import import_model
    from partita.huggingface.tasks import Request

    workload.module.model.save_pretrained(path.with_name("saved"))
    import_model(Request(str(path.with_name("saved")), dropout=False), path)
    # It computes what eager attention does, which alone applies Gemma 2's cap on scores.
    workload.module.model.set_attn_implementation("eager")
    train_batch_norms(workload.module)


def mask_decoder(workload):
    """Without a mask, transformers looks for packed samples in a way that TorchScript lacks."""
    for prefix in ("", "decoder_"):
        tokens, name = workload.inputs.get(f"{prefix}input_ids"), f"{prefix}attention_mask"
        if tokens is not None and name not in workload.inputs:
            workload.inputs[name] = padded_text()["attention_mask"][:, : tokens.shape[1]].clone()
            workload.module.names.append(name)


def export_by_pytorch(workload, path, dynamo):
    """With each exporter's defaults, but for folding BatchNorm, which changes what is trained.

    Only the older exporter can keep BatchNorm in training mode.
    """
    if not dynamo:
        mask_decoder(workload)
    sizes = symbolic_sizes(workload.inputs)
    options = {"input_names": list(sizes), "output_names": ["logits"], "dynamo": dynamo}
    if dynamo:
        shapes = tuple(sizes.values())
        options["dynamic_shapes"] = (shapes,) if isinstance(workload.module, Logits) else shapes
        options["optimize"] = not batch_norms(workload.module)
    else:
        options |= {"dynamic_axes": sizes, "opset_version": 17}
        if batch_norms(workload.module):
            train_batch_norms(workload.module)
            options |= {"training": torch.onnx.TrainingMode.PRESERVE, "do_constant_folding": False}
    example = tuple(tensor[:2] for tensor in workload.inputs.values())
    with warnings.catch_warnings(action="ignore"):
        # Not a copy: tracing moves the running statistics, and the file gets the moved ones.
        torch.onnx.export(workload.module, example, path, verbose=False, **options)


EXPORTERS = {
    "import": export_by_import,
    "dynamo": partial(export_by_pytorch, dynamo=True),
    "torchscript": partial(export_by_pytorch, dynamo=False),
}


def size_flags(inputs, batch):
    named = symbolic_sizes(inputs).items()
    sizes = {axes[1]: inputs[name].shape[1] for name, axes in named if 1 in axes}
    return ["--batch", batch, *(f"--dim={name}={size}" for name, size in sizes.items())]


class ZooJob(Job):
    def size_flags(self, batch=BATCH):
        return size_flags(self.workload.inputs, batch)


def make_job(name, exporter, folder):
    job = ZooJob(create(name), folder, folder)
    EXPORTERS[exporter](job.workload, job.model)
    labels = {} if job.workload.labels is None else {"labels": job.workload.labels}
    save_file(job.workload.inputs | labels, job.data)
    return job
