"""Starts a safetensors file by hand, as the library can only write what is all in memory."""

import json
import math
from collections.abc import Mapping, Sequence


def safetensors_header(
    shapes: Mapping[str, Sequence[int]], types: str | Mapping[str, str], **metadata: str
) -> bytes:
    """For tensors that follow one another. They have one element type, or each its own."""
    entries: dict[str, object] = {"__metadata__": metadata}
    end = 0
    for name, shape in shapes.items():
        element_type = types if isinstance(types, str) else types[name]
        width = int(element_type.lstrip("BFIU")) // 8
        start, end = end, end + width * math.prod(shape)
        entries[name] = {"dtype": element_type, "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(entries).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text
