"""What the GPU check trains and times: models of transformers, each under some plans."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any


@dataclass(frozen=True, eq=False)
class Model:
    kind: str
    settings: Mapping[str, Any] = field(default_factory=dict)
    task: str = "causal-lm"
    batch: int = 2
    # Several tiles of attention, and a ragged last one.
    positions: int = 200
    has_dropout: bool = False
    is_packed: bool = False

    def changed(self, **settings: object) -> "Model":
        return replace(self, settings={**self.settings, **settings})


@dataclass(frozen=True)
class Case:
    model: Model
    precision: str = "bf16"
    strategy: str = "dp=1"
    # Whether its self-test must show cuDNN at work.
    uses_cudnn: bool = False
    # Flags under which it trains once more, besides --no-graphs.
    routes: tuple[str, ...] = ()
    sanitizers: tuple[str, ...] = ()


# Widths are multiples of 8, as tensor cores need. Weights are large enough that attention is far
# from uniform, or a wrong score would change little.
SMALL = {
    "vocab_size": 256,
    "hidden_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "max_position_embeddings": 256,
    "initializer_range": 0.08,
}
GROUPED = SMALL | {"intermediate_size": 192, "num_key_value_heads": 1, "head_dim": 64}
GPT = Model("gpt2", SMALL | {"n_inner": 256})
LLAMA = Model("llama", GROUPED | {"num_attention_heads": 4, "num_key_value_heads": 2})
WIDE_HEADS = Model("llama", GROUPED | {"head_dim": 128})
LONG = Model("llama", GROUPED | {"num_hidden_layers": 1}, batch=1, positions=16384)
MISTRAL = Model("mistral", GROUPED | {"sliding_window": 72})
BERT = Model("bert", SMALL | {"intermediate_size": 256}, "masked-lm")
GEMMA = Model("gemma2", GROUPED | {"num_hidden_layers": 1, "head_dim": 256}).changed(
    attn_logit_softcapping=2.0, layer_types=["full_attention"]
)
T5 = Model(
    "t5",
    {"vocab_size": 256, "d_model": 128, "d_ff": 256, "num_layers": 1, "num_heads": 2, "d_kv": 64},
    "seq2seq-lm",
    positions=72,
).changed(feed_forward_proj="gated-gelu")
MIXTRAL = Model("mixtral", GROUPED | {"num_hidden_layers": 1, "num_local_experts": 4})
IMAGES = {"image_size": 32, "hidden_sizes": [32, 64], "depths": [1, 1], "num_labels": 10}
RESNET = Model("resnet", IMAGES | {"embedding_size": 16}, "image-classification", batch=8)
CONVNEXT = replace(RESNET, kind="convnext", settings=IMAGES).changed(
    num_stages=2, layer_scale_init_value=0.5
)

EVERY_ROUTE = ("no-cudnn", "atomics")
BOTH_SANITIZERS = ("memcheck", "racecheck")
CASES = {
    "gpt": Case(GPT, uses_cudnn=True, routes=EVERY_ROUTE, sanitizers=("memcheck",)),
    "llama": Case(WIDE_HEADS, strategy="dp=1,recompute=full", uses_cudnn=True, routes=EVERY_ROUTE),
    "fp32": Case(GPT, "fp32", routes=("tf32",), sanitizers=("racecheck",)),
    "fp16": Case(LLAMA, "fp16", uses_cudnn=True, routes=EVERY_ROUTE),
    "offload": Case(GPT, "fp32", "dp=1,offload=optimizer"),
    "dropout": Case(replace(GPT, has_dropout=True), sanitizers=BOTH_SANITIZERS),
    "packing": Case(replace(WIDE_HEADS, is_packed=True)),
    "window": Case(MISTRAL, uses_cudnn=True, routes=("no-cudnn",)),
    "padding": Case(BERT),
    "soft-cap": Case(GEMMA, sanitizers=("memcheck",)),
    "trained-bias": Case(T5),
    "experts": Case(MIXTRAL, sanitizers=BOTH_SANITIZERS),
    "odd-vocabulary": Case(GPT.changed(vocab_size=509), sanitizers=("memcheck",)),
    "long": Case(LONG, uses_cudnn=True, routes=EVERY_ROUTE),
    "resnet": Case(RESNET, "fp32", uses_cudnn=True, routes=("no-cudnn",), sanitizers=("memcheck",)),
    "convnext": Case(CONVNEXT, uses_cudnn=True, routes=("no-cudnn",)),
    "zero": Case(GPT, strategy="dp=2,zero=3", uses_cudnn=True),
    "tensor-parallel": Case(LLAMA, strategy="tp=2,sp=1", uses_cudnn=True),
    "pipeline": Case(GPT, "fp32", "pp=2,micro-batch=1"),
}

# The defaults of GPT2Config are those of openai-community/gpt2, and this Llama has 3.2-1B's sizes.
GPT2_124M = Model("gpt2", batch=16, positions=1024)
LLAMA_1B = Model("llama", batch=4, positions=2048).changed(
    vocab_size=128256,
    hidden_size=2048,
    intermediate_size=8192,
    num_hidden_layers=16,
    num_attention_heads=32,
    num_key_value_heads=8,
    tie_word_embeddings=True,
)
TIMED = {
    "gpt2-124m": Case(
        GPT2_124M.changed(attn_pdrop=0.0, embd_pdrop=0.0, resid_pdrop=0.0), uses_cudnn=True
    ),
    "llama-1b": Case(LLAMA_1B, uses_cudnn=True),
    "gpt2-124m-dropout": Case(replace(GPT2_124M, has_dropout=True)),
}

# The emulator would take hours over the large ones.
EMULATED_CASES = CASES | {"long": replace(CASES["long"], model=replace(LONG, positions=520))}
EMULATED_TIMED = {
    "toy": Case(
        replace(LLAMA, positions=16).changed(num_hidden_layers=1, initializer_range=0.02),
        uses_cudnn=True,
    )
}
