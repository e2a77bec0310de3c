"""Writes a GPT-2's or a Llama's matrices in fp32 for llama.cpp's benchmark, which needs no text.

It runs in llama.cpp's environment, as: gguf_writer.py FOLDER OUTPUT. The file has no tokenizer, and
rotary heads keep transformers' order, so it serves for timing alone.
"""

import json
import sys
from pathlib import Path

import gguf
from safetensors.numpy import load_file

SIZES = {
    "llama": ("max_position_embeddings", "hidden_size", "num_hidden_layers", "num_attention_heads"),
    "gpt2": ("n_positions", "n_embd", "n_layer", "n_head"),
}


def write(folder: Path, output: Path) -> None:
    config = json.loads((folder / "config.json").read_text())
    family = config["model_type"]
    positions, width, layers, heads = (config[name] for name in SIZES[family])
    writer = gguf.GGUFWriter(output, family)
    writer.add_context_length(positions)
    writer.add_embedding_length(width)
    writer.add_block_count(layers)
    writer.add_feed_forward_length(config.get("intermediate_size", 4 * width))
    writer.add_head_count(heads)
    writer.add_head_count_kv(config.get("num_key_value_heads", heads))
    writer.add_layer_norm_eps(1e-5)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_vocab_size(config["vocab_size"])
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[family.upper()], layers)
    for name, values in load_file(folder / "model.safetensors").items():
        # GPT-2 stores a layer's matrix with its inputs first.
        is_transposed = family == "gpt2" and ".h." in name
        own = names.get_name(name, try_suffixes=(".weight", ".bias"))
        writer.add_tensor(own, values.T.copy() if is_transposed else values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    write(*map(Path, sys.argv[1:]))
