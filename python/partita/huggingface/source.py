"""Reads a model from the hub or a folder: its configuration, its structure and its weights."""

import copy
import tempfile
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
import transformers

from partita.data.tokenizing import has_vocabulary
from partita.errors import InputError, summarize
from partita.files import check_is_not_a_missing_path
from partita.huggingface.pooling import Pooling
from partita.huggingface.tasks import TASKS, Request, Task

OPTIONAL_PARTS = ("pooler", "masked_spec_embed")


def auto_class(task: Task) -> Any:
    return getattr(transformers, task.auto_class)


class Source:
    def __init__(self, request: Request) -> None:
        self.name = request.source
        self.request = request
        # Code that comes with a model is never run.
        self.location: dict[str, Any] = {"revision": request.revision, "trust_remote_code": False}
        self.config = self.read_config()
        self.task = self.choose_task()
        if request.labels is not None and request.labels != self.config.num_labels:
            self.config.num_labels = request.labels
        if request.classes:
            self.config.id2label = dict(enumerate(request.classes))
            self.config.label2id = {name: at for at, name in enumerate(request.classes)}
        # The tensors that its files lack.
        self.fresh: list[str] = []

    def read_config(self) -> Any:
        check_is_not_a_missing_path(self.name)
        if Path(self.name).is_file():
            raise InputError(
                f"{self.name} is a file",
                "give a folder that save_pretrained wrote; an ONNX file needs no import",
            )
        if Path(self.name).is_dir() and not Path(self.name, "config.json").exists():
            raise InputError(
                f"{self.name} has no config.json", "give a folder that save_pretrained wrote"
            )
        try:
            config = transformers.AutoConfig.from_pretrained(self.name, **self.location)
        except Exception as error:
            raise InputError(
                f"{self.name}: cannot read its configuration: {summarize(error)}",
                "give a folder, or a name on the hub, of a model that transformers has built in",
            ) from error
        if getattr(config, "quantization_config", None):
            raise InputError(
                f"{self.name} is quantized", "import the model that it was made from instead"
            )
        return config

    def choose_task(self) -> Task:
        classes = {
            name: auto_class(task)._model_mapping.get(type(self.config), None)
            for name, task in TASKS.items()
        }
        offered = {
            name: {each.__name__ for each in (found if isinstance(found, tuple) else (found,))}
            for name, found in classes.items()
            if found is not None
        }
        saved = set(self.config.architectures or ())
        own = (name for name, architectures in offered.items() if architectures & saved)
        chosen = self.request.task or next(own, None)
        if self.request.task is None and chosen == "feature-extraction" and self.pooling.is_given:
            chosen = "embedding"
        if chosen == "feature-extraction" and chosen in offered:
            main = getattr(classes[chosen], "main_input_name", "input_ids")
            return TASKS[chosen] if main == "input_ids" else replace(TASKS[chosen], inputs=(main,))
        if chosen is not None and chosen in offered:
            return TASKS[chosen]
        if not offered:
            raise InputError(
                f"{self.name}: a {self.config.model_type} model has none of the tasks "
                + ", ".join(TASKS),
                "export it with torch.onnx.export(..., optimize=False)",
            )
        raise InputError(
            f"{self.name} has no head for {chosen or 'a task that Partita knows'}",
            f"choose one with --task: {', '.join(offered)}",
        )

    @cached_property
    def pooling(self) -> Pooling:
        return Pooling(self.name, self.request.revision)

    def lacks_padding(self) -> bool:
        """A decoder classifies a text by its last token, which it finds by the padding."""
        padding = getattr(self.config.get_text_config(), "pad_token_id", 0)
        return self.task.name == "text-classification" and padding is None

    def choose_padding(self, notes: list[str]) -> None:
        if not self.lacks_padding():
            return
        config, tokenizer = self.config.get_text_config(), self.load_part("AutoTokenizer")
        own = getattr(tokenizer, "pad_token_id", None), getattr(config, "eos_token_id", None)
        for token in (each[0] if each and isinstance(each, list) else each for each in own):
            if isinstance(token, int) and token < config.vocab_size:
                config.pad_token_id = token
                notes.append(f"{self.name} has no pad_token_id, so pad its texts with {token}")
                return

    def build_skeleton(self) -> Any:
        """The model in float32, with real buffers, and parameters that take no memory."""
        config = copy.deepcopy(self.config)
        # Only these forms keep attention dropout, and export at all for T5 and for experts.
        forms = {"attn_implementation": "eager", "experts_implementation": "batched_mm"}
        with torch.device("meta"):
            model = auto_class(self.task).from_config(config, dtype=torch.float32, **forms)
        for module in model.modules():
            for name, buffer in module.named_buffers(recurse=False):
                setattr(module, name, torch.zeros_like(buffer, device="cpu"))
        model.initialize_weights()
        model.tie_weights()
        hollow = {
            parameter: torch.nn.Parameter(
                torch.zeros((), dtype=parameter.dtype).expand(parameter.shape),
                parameter.requires_grad,
            )
            for parameter in model.parameters()
        }
        for module in model.modules():
            for name, parameter in list(module.named_parameters("", False, False)):
                setattr(module, name, hollow[parameter])
        return model

    def load_weights(self, notes: list[str]) -> Any:
        """The model with its weights, in the type that they were saved in."""
        config = copy.deepcopy(self.config)
        config.dtype = None
        try:
            with torch.random.fork_rng(devices=[]):
                torch.manual_seed(0)
                model, report = auto_class(self.task).from_pretrained(
                    self.name,
                    config=config,
                    dtype="auto",
                    ignore_mismatched_sizes=True,
                    output_loading_info=True,
                    **self.location,
                )
        except Exception as error:
            raise InputError(
                f"{self.name}: cannot read its weights: {summarize(error)}",
                "--no-weights writes the graph alone, for inspect and plan",
            ) from error
        resized = {name for name, *_ in report["mismatched_keys"]}
        if resized and self.request.labels is None:
            raise InputError(
                f"{self.name}: '{min(resized)}' does not have the shape that config.json implies"
            )
        # A new task has a new head, and perhaps a pooler. Anything else would train from noise.
        prefix = "" if model.base_model is model else f"{model.base_model_prefix}."
        for name in sorted(report["missing_keys"]):
            if name.startswith(prefix) and not any(part in name for part in OPTIONAL_PARTS):
                raise InputError(
                    f"{self.name} has no weights for '{name}'",
                    "check that its files are whole, and that config.json is its own",
                )
        self.fresh = fresh = sorted({*report["missing_keys"], *resized})
        if fresh:
            more = f" and {len(fresh) - 4} more" if len(fresh) > 4 else ""
            notes.append(f"{self.name} has no {', '.join(fresh[:4])}{more}; they start as new")
        return model

    def load_part(self, kind: str) -> Any:
        """A tokenizer or the like. None if the model comes without one."""
        with suppress(OSError, ValueError, TypeError, ImportError):
            return getattr(transformers, kind).from_pretrained(self.name, **self.location)
        return None

    @cached_property
    def tokenizer(self) -> Any:
        found = self.load_part("AutoTokenizer") if "input_ids" in self.task.inputs else None
        return found if found and has_vocabulary(found) else None

    def image_size(self) -> tuple[int, int]:
        """What its processor gives, which may not be what its configuration says."""
        size: Any = self.request.image_size
        if size is None and (processor := self.load_part("AutoImageProcessor")):
            crops = getattr(processor, "do_center_crop", False)
            sizes = processor.crop_size if crops else processor.size
            size = sizes.get("shortest_edge") or (sizes.get("height"), sizes.get("width"))
        if size in (None, (None, None)):
            size = getattr(self.config, "image_size", None)
        if size is None:
            raise InputError(
                f"{self.name} does not say how large its images are", "give --image-size N"
            )
        return (size, size) if isinstance(size, int) else (size[0], size[1])

    def companion_files(self, architecture: str, element: torch.dtype) -> dict[str, bytes]:
        """All that `save_pretrained` writes besides the weights."""
        config = copy.deepcopy(self.config)
        config.architectures, config.dtype = [architecture], element
        parts = [config, self.load_part("GenerationConfig")]
        if "pixel_values" in self.task.inputs:
            parts.append(self.load_part("AutoImageProcessor"))
        elif "input_ids" not in self.task.inputs:
            parts.append(self.load_part("AutoProcessor") or self.load_part("AutoFeatureExtractor"))
        else:
            parts.append(self.tokenizer)
        with tempfile.TemporaryDirectory() as folder:
            for part in parts:
                # A model that was loaded from the hub may fail the stricter checks of saving.
                if isinstance(part, transformers.GenerationConfig):
                    part.to_json_file(Path(folder, "generation_config.json"))
                elif part is not None:
                    part.save_pretrained(folder)
            files = sorted(file for file in Path(folder).iterdir() if file.is_file())
            return {file.name: file.read_bytes() for file in files}
