"""The conversion of 16-bit images."""

import numpy as np
import pytest

from robust_perception.sensors.rectification import convert_to_uint8


@pytest.mark.parametrize("dtype", ["<u2", ">u2"])
@pytest.mark.parametrize("channel_count", [1, 3])
def test_a_hot_pixel_does_not_darken_10_bit_data(dtype, channel_count):
    expected = np.random.default_rng(0).integers(100, 256, (48, 64, channel_count), np.uint8)
    image = (4 * expected.astype(np.uint16)).astype(dtype)
    image[20, 30] = image[5, 5:7] = 65535
    expected[20, 30] = expected[5, 5:7] = 255
    assert (convert_to_uint8(image) == expected).all()
