import os

import pytest

from weightsmith import InputError
from weightsmith.checkpoint.descriptors import keeping_files_open
from weightsmith.checkpoint.tensors import FileStore


def open_count():
    return len(os.listdir("/dev/fd"))


def read(file, count):
    buffer = bytearray(count)
    FileStore(str(file)).read_into(0, memoryview(buffer))
    return bytes(buffer)


def test_a_few_files_stay_open_and_all_are_closed_after_an_error(tmp_path):
    for index in range(50):
        (tmp_path / str(index)).write_bytes(bytes([index] * 3))
    before = open_count()
    with pytest.raises(InputError, match="cut while being read"), keeping_files_open():
        for index in (*range(50), 49, 47, 0, 48):
            assert read(tmp_path / str(index), 3) == bytes([index] * 3)
            assert before < open_count() <= before + 8
        read(tmp_path / "7", 4)
    assert read(tmp_path / "7", 3) == bytes([7] * 3) and open_count() == before
