"""How a model of sentence-transformers turns its tokens' states into one vector."""

import json
from pathlib import Path
from typing import Any

import torch
from transformers.utils import cached_file

from partita.errors import InputError

MODES = {"pooling_mode_mean_tokens": "mean", "pooling_mode_cls_token": "cls"}
ADVICE = "import it with --task feature-extraction, and pool its features yourself"


class Pooling:
    """A model without such files gets the mean, as it does in that library."""

    def __init__(self, source: str, revision: str | None) -> None:
        self.source, self.revision = source, revision
        self.files: dict[str, bytes] = {}
        self.modules: list[dict[str, Any]] = self.read("modules.json") or []

    @property
    def is_given(self) -> bool:
        return bool(self.modules)

    def read(self, name: str) -> Any:
        if ".." in Path(name).parts or Path(name).is_absolute():
            raise InputError(f"{self.source}: '{name}' lies outside its folder")
        try:
            found = cached_file(self.source, name, revision=self.revision)
        except OSError:
            return None
        self.files[name] = Path(found).read_bytes()
        return json.loads(self.files[name])

    def read_steps(self) -> tuple[str, bool]:
        """The mode, and whether the result is normalised. `files` then has all that says so."""
        kinds = {module["type"].rpartition(".")[2]: module["path"] for module in self.modules}
        if others := kinds.keys() - {"Transformer", "Pooling", "Normalize"}:
            raise InputError(f"{self.source} has a {min(others)} module", ADVICE)
        self.read("sentence_bert_config.json")
        config = self.read(f"{kinds['Pooling']}/config.json") if "Pooling" in kinds else None
        chosen = [
            MODES.get(key, key) if value is True else value
            for key, value in (config or {}).items()
            if key.startswith("pooling_mode") and value
        ]
        if chosen not in ([], ["mean"], ["cls"]):
            raise InputError(f"{self.source} pools by {' and '.join(map(str, chosen))}", ADVICE)
        return chosen[0] if chosen else "mean", "Normalize" in kinds


def pool(mode: str, normalizes: bool, states: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    weights = mask[..., None].to(states.dtype)
    vector = (
        states[:, 0] if mode == "cls" else (states * weights).sum(1) / weights.sum(1).clamp(min=1)
    )
    return vector * (vector.square().sum(-1, True) + 1e-24).rsqrt() if normalizes else vector
