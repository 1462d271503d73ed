"""Text from a file's bytes."""

import io
import json


def decode_text(data: bytes) -> str:
    """Decode UTF-8, UTF-16 or UTF-32 with universal newlines. An invalid byte, as in a Windows-1252 name, is U+FFFD."""
    return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data), errors="replace").read()
