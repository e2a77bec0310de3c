"""Reads what `partita import` has recorded in an ONNX file. docs/formats.md describes it."""

import base64
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from partita.errors import InputError, summarize


@dataclass(frozen=True)
class ModelFile:
    """`proto` lacks its external data. The rest is empty for a file that was not imported."""

    proto: Any
    record: dict[str, Any]
    # All that `save_pretrained` writes besides the weights, by name.
    companions: dict[str, bytes]
    config: dict[str, Any]

    @classmethod
    def read(cls, path: Path) -> "ModelFile":
        import onnx

        try:
            proto = onnx.load(path, format="protobuf", load_external_data=False)
            metadata = {entry.key: entry.value for entry in proto.metadata_props}
            record = json.loads(metadata.get("partita.pretrained", "{}"))
            files = {name: base64.b64decode(text) for name, text in record.get("files", {}).items()}
            return cls(proto, record, files, json.loads(files.get("config.json", b"{}")))
        except Exception as error:
            raise InputError(
                f"{path} cannot be read as an ONNX model: {summarize(error)}"
            ) from error

    def write_companions(self, folder: Path) -> None:
        for name, contents in self.companions.items():
            (folder / Path(name).name).write_bytes(contents)
