"""Writes a folder of transformers as one file for llama.cpp, a tensor at a time."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import torch
import transformers
from safetensors import safe_open
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

from partita.data.tokenizing import HuggingFaceTokenizer
from partita.errors import InputError

FAMILIES = {"llama": "llama", "qwen2": "qwen2", "qwen3": "qwen3", "gpt2": "gpt2"}
TYPES = {
    torch.float32: (gguf.GGMLQuantizationType.F32, gguf.LlamaFileType.ALL_F32),
    torch.float16: (gguf.GGMLQuantizationType.F16, gguf.LlamaFileType.MOSTLY_F16),
    torch.bfloat16: (gguf.GGMLQuantizationType.BF16, gguf.LlamaFileType.MOSTLY_BF16),
}
WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|%s| ?[^\s\p{L}\p{N}]+[\r\n]*|"
    r"\s*[\r\n]+|\s+(?!\S)|\s+"
)
# llama.cpp knows by name how a text is cut before its pieces are merged.
SPLITTERS = {
    ("ByteLevel",): "gpt-2",
    ("Digits", "ByteLevel"): "smollm",
    (WORDS % r"\p{N}{1,3}", "ByteLevel"): "llama-bpe",
    (WORDS % r"\p{N}", "ByteLevel"): "qwen2",
}
ADVICE = "export a folder, and give that to llama.cpp's convert_hf_to_gguf.py"


def check_family(config: dict[str, Any]) -> None:
    kind, saved = config.get("model_type"), "".join(config.get("architectures", ()))
    if kind not in FAMILIES or not saved.endswith(("ForCausalLM", "LMHeadModel")):
        raise InputError(
            f"GGUF is written for causal models of the kinds {', '.join(FAMILIES)}", ADVICE
        )
    if config.get("use_sliding_window") or config.get("hidden_act", "silu") != "silu":
        raise InputError("GGUF is written for full attention and the usual activation", ADVICE)


def head_size_of(config: Any) -> int:
    return int(
        getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    )


def add_sizes(writer: Any, config: Any) -> None:
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_vocab_size(config.vocab_size)
    if config.model_type == "gpt2":
        writer.add_feed_forward_length(config.n_inner or 4 * config.hidden_size)
        writer.add_layer_norm_eps(config.layer_norm_epsilon)
        return
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    for add in (writer.add_key_length, writer.add_value_length, writer.add_rope_dimension_count):
        add(head_size_of(config))


def add_tokenizer(writer: Any, folder: Path, size: int) -> None:
    loaded = HuggingFaceTokenizer(str(folder), None)
    tokenizer = loaded.tokenizer
    cutting = json.loads(tokenizer.backend_tokenizer.to_str())["pre_tokenizer"] or {"type": ""}
    steps = cutting.get("pretokenizers", [cutting])
    splitter = SPLITTERS.get(
        tuple(step.get("pattern", {}).get("Regex", step["type"]) for step in steps)
    )
    if splitter is None:
        raise InputError(
            "GGUF is written for the tokenizers of GPT-2, SmolLM, Llama 3 and Qwen", ADVICE
        )
    tokens = {number: token for token, number in tokenizer.get_vocab().items()}
    kinds = dict.fromkeys(tokens, gguf.TokenType.NORMAL)
    for number, token in tokenizer.added_tokens_decoder.items():
        kinds[number] = gguf.TokenType.CONTROL if token.special else gguf.TokenType.USER_DEFINED
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(splitter)
    writer.add_token_list([tokens.get(number, f"[PAD{number}]") for number in range(size)])
    writer.add_token_types([kinds.get(number, gguf.TokenType.UNUSED) for number in range(size)])
    special = gguf.SpecialVocab(folder, load_merges=True)
    special.add_special_token = {"bos": bool(loaded.opening)}
    special.chat_template = tokenizer.chat_template
    special.add_to_gguf(writer, quiet=True)


def arranged(name: str, values: torch.Tensor, config: Any) -> torch.Tensor:
    if config.model_type == "gpt2" and ".h." in name and values.ndim == 2:
        return values.T
    # llama.cpp rotates neighbours in a Llama's heads, and transformers their two halves.
    if config.model_type == "llama" and (".q_proj." in name or ".k_proj." in name):
        halves = values.unflatten(0, (-1, 2, head_size_of(config) // 2))
        return halves.transpose(1, 2).flatten(0, 2)
    return values if values.ndim > 1 and ".wpe." not in name else values.float()


def tensors_of(folder: Path, config: Any) -> Iterator[tuple[str, torch.Tensor]]:
    family = gguf.MODEL_ARCH[FAMILIES[config.model_type].upper()]
    names = gguf.get_tensor_name_map(family, config.num_hidden_layers)
    with safe_open(folder / "model.safetensors", "pt") as file:
        for name in file.keys():  # noqa: SIM118
            if (own := names.get_name(name, try_suffixes=(".weight", ".bias"))) is None:
                raise InputError(f"GGUF has no name for '{name}'", ADVICE)
            values = arranged(name, file.get_tensor(name), config)
            yield own, values if values.ndim > 1 else values.float()
    rope = getattr(config, "rope_parameters", None) or {"rope_type": "default"}
    if rope["rope_type"] in ("llama3", "linear") and config.model_type == "llama":
        scaled = ROPE_INIT_FUNCTIONS[rope["rope_type"]](config, "cpu")[0]
        plain = rope["rope_theta"] ** -(torch.arange(len(scaled)) / len(scaled))
        yield "rope_freqs.weight", (plain / scaled).float()
    elif rope["rope_type"] != "default":
        raise InputError(
            f"GGUF is not written for rotary positions of the kind {rope['rope_type']}", ADVICE
        )


def write_gguf(folder: Path, output: Path) -> None:
    config = transformers.AutoConfig.from_pretrained(folder)
    writer = gguf.GGUFWriter(output, FAMILIES[config.model_type])
    writer.add_file_type(TYPES[config.dtype][1])
    add_sizes(writer, config)
    add_tokenizer(writer, folder, config.vocab_size)
    for name, values in tensors_of(folder, config):
        writer.add_tensor_info(name, values.shape, None, values.nbytes, TYPES[values.dtype][0])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    for _, values in tensors_of(folder, config):
        writer.write_tensor_data(values.contiguous().view(torch.uint8).numpy())
    writer.close()
