"""An export embeds its own SHA-256 digest, which identifies it and reveals corruption.

ONNX files are protocol buffers, in which appending one message to another merges them. The digest
is appended as a message with one `metadata_props` entry. It is encoded here without the `onnx`
package, which the minimal installation for prediction does not include.
"""

import hashlib
from pathlib import Path

from yolight.errors import require

# ModelProto field 14 (76 bytes): field 1, the key (6 bytes), and field 2, the value (66 bytes).
# The value is in quotes, as every value of the metadata is JSON.
ENTRY_PREFIX, ENTRY_SUFFIX = b'\x72\x4c\x0a\x06sha256\x12\x42"', b'"'
ENTRY_SIZE = len(ENTRY_PREFIX) + 64 + len(ENTRY_SUFFIX)


def append_digest(model: bytes) -> bytes:
    """Return the serialized ONNX `model` with its digest embedded."""
    return model + _encode_entry(model)


def has_valid_digest(content: bytes) -> bool:
    """Return whether `content` is an unchanged result of `append_digest`."""
    return content[-ENTRY_SIZE:] == _encode_entry(content[:-ENTRY_SIZE])


def verify_digest(content: bytes, path: Path) -> None:
    """Refuse the `content` of `path` if it has an embedded digest that does not match."""
    has_digest = content[-ENTRY_SIZE:].startswith(ENTRY_PREFIX)
    require(
        not has_digest or has_valid_digest(content),
        f"{path} is damaged: its content does not match its sha256 metadata entry. Copy or export "
        "it again. If you edited it deliberately, remove that entry.",
    )


def _encode_entry(model: bytes) -> bytes:
    return ENTRY_PREFIX + hashlib.sha256(model).hexdigest().encode() + ENTRY_SUFFIX
