"""Finds a model's graph and its tokenizer, and the sizes to compile it for."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from partita.api.tool import ask
from partita.data.tokenizing import LENGTH_LIMITS, HuggingFaceTokenizer
from partita.errors import InputError, summarize
from partita.files import check_is_not_a_missing_path
from partita.generating.cache import cached, stamps_of
from partita.huggingface.record import ModelFile

# Lengths are rounded up, so that most calls find a program that an earlier one has compiled.
LEAST_LENGTH, LEAST_ENCODER_LENGTH = 256, 32


def round_up(count: int, least: int = 1) -> int:
    return max(least, 1 << max(count - 1, 0).bit_length())


@dataclass(frozen=True)
class TextModel:
    path: Path
    # Its graph, and the files that hold its weights.
    files: list[Path]
    tokenizer: HuggingFaceTokenizer
    config: dict[str, Any]
    # For each input, the size of its second axis: a name, or a number.
    lengths: dict[str, str | int]

    @property
    def has_encoder(self) -> bool:
        return "decoder_input_ids" in self.lengths

    @property
    def prompt_input(self) -> str:
        return "input_ids" if "input_ids" in self.lengths else next(iter(self.lengths))

    def sizes_for(self, prompt: int, answer: int) -> dict[str, int]:
        """Room for a prompt and an answer of these lengths, as far as the model has positions."""
        wanted = {self.prompt_input: round_up(prompt + answer, LEAST_LENGTH)}
        if self.has_encoder:
            wanted = {
                self.prompt_input: round_up(prompt, LEAST_ENCODER_LENGTH),
                "decoder_input_ids": round_up(1 + answer, LEAST_LENGTH),
            }
        limits = [self.config[name] for name in LENGTH_LIMITS if self.config.get(name)]
        sizes: dict[str, int] = {}
        for name, size in wanted.items():
            if isinstance(symbol := self.lengths[name], str):
                sizes[symbol] = max(sizes.get(symbol, 0), min([size, *limits]))
        return sizes


def revision_of(source: str) -> object:
    """What changes when the model does."""
    if Path(source).is_dir():
        return stamps_of(Path(source).iterdir())
    import huggingface_hub

    try:
        # The folder of a download is named after its commit.
        return source, Path(huggingface_hub.hf_hub_download(source, "config.json")).parent.name
    except Exception as error:
        raise InputError(
            f"{source}: cannot read its configuration: {summarize(error)}",
            "give a name on the hub, a folder, or an ONNX file",
        ) from error


def imported(source: str) -> Path:
    def make(folder: Path) -> None:
        ask("import", "--no-dropout", "-o", folder / "model.onnx", "--", source)

    return cached("models", revision_of(source), make) / "model.onnx"


def load_tokenizer(path: Path, file: ModelFile) -> HuggingFaceTokenizer:
    if not any(name.startswith("tokenizer") for name in file.companions):
        raise InputError(f"{path} comes without a tokenizer", "give one with --tokenizer")
    with tempfile.TemporaryDirectory() as folder:
        file.write_companions(Path(folder))
        return HuggingFaceTokenizer(folder, None)


def open_model(source: str, tokenizer: str | None) -> TextModel:
    check_is_not_a_missing_path(source)
    path = Path(source) if Path(source).is_file() or source.endswith(".onnx") else imported(source)
    file = ModelFile.read(path)
    proto, config = file.proto, file.config
    stored = {tensor.name for tensor in proto.graph.initializer}
    shapes = {
        each.name: each.type.tensor_type.shape.dim
        for each in proto.graph.input
        if each.name not in stored
    }
    if not shapes or any(len(shape) != 2 for shape in shapes.values()):
        raise InputError(
            f"{source} takes {', '.join(shapes)}, and not just text",
            "compile it with partita compile --generate, and give the program those inputs",
        )
    outside = {
        path.parent / entry.value
        for tensor in proto.graph.initializer
        for entry in tensor.external_data
        if entry.key == "location"
    }
    return TextModel(
        path,
        [path, *outside],
        HuggingFaceTokenizer(tokenizer, None) if tokenizer else load_tokenizer(path, file),
        config.get("text_config") or config,
        {name: shape[1].dim_param or shape[1].dim_value for name, shape in shapes.items()},
    )
