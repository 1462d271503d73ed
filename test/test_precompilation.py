import multiprocessing

import pytest

from robust_perception.precompilation import compile_in_background


def test_background_process_reaches_recognition_without_an_error():
    with compile_in_background():
        (process,) = multiprocessing.active_children()
        process.join()
    assert process.exitcode == 0


def test_background_process_ends_if_the_block_raises():
    with pytest.raises(KeyboardInterrupt), compile_in_background():
        raise KeyboardInterrupt
    assert not multiprocessing.active_children()
