"""The RVL codec of the compressedDepth transport (Wilson, "Fast Lossless Depth Image Compression", 2017)."""

import numpy as np

from robust_perception.array_types import UInt8Array, UInt16Array
from robust_perception.errors import InputError
from robust_perception.geometry.camera import validate_image_size
from robust_perception.jit.compilation import kernel, kernel_inline

HEADER_BYTE_COUNT = 8  # the width and the height, as uint32


def decode_rvl(data: bytes) -> UInt16Array:
    """Decode a header and an RVL stream to (height, width)."""
    if len(data) > HEADER_BYTE_COUNT and len(data) % 4 == 0:
        width, height = np.frombuffer(data, "<u4", 2).tolist()
        validate_image_size(width, height)
        # Each little-endian word holds 8 nibbles, the most significant first.
        stream = np.frombuffer(data, "<u4", offset=HEADER_BYTE_COUNT).byteswap().view(np.uint8)
        pixels = np.zeros(height * width, np.uint16)
        if _decode_runs(stream, pixels):
            return pixels.reshape(height, width)
    raise InputError("The RVL depth image is truncated or corrupt. Check the camera's driver.")


@kernel_inline
def _read_varint(stream: UInt8Array, nibble_index: int) -> tuple[int, int]:
    """Return a value of 3 bits per nibble, or -1 if it is invalid, and the index of the next nibble."""
    value = 0
    shift = 0
    while nibble_index < 2 * len(stream) and shift < 33:
        nibble = np.int64(stream[nibble_index // 2]) >> (4 - 4 * (nibble_index % 2))
        nibble_index += 1
        value |= int(nibble & 7) << shift
        shift += 3
        if nibble & 8 == 0:
            return value, nibble_index
    return -1, nibble_index


@kernel
def _decode_runs(stream: UInt8Array, pixels: UInt16Array) -> bool:
    """Decode alternating runs of zeros and of zigzag-coded differences into `pixels`. Return False if invalid."""
    nibble_index = 0
    pixel_index = 0
    value = 0
    while pixel_index < len(pixels):
        zero_count, nibble_index = _read_varint(stream, nibble_index)
        value_count, nibble_index = _read_varint(stream, nibble_index)
        pixel_index += zero_count
        if min(zero_count, value_count) < 0 or pixel_index + value_count > len(pixels):
            return False
        for _ in range(value_count):
            code, nibble_index = _read_varint(stream, nibble_index)
            if code < 0:
                return False
            value += (code >> 1) ^ -(code & 1)
            pixels[pixel_index] = value & 0xFFFF
            pixel_index += 1
    return True
