"""What is fetched ahead, set against what is then read."""

import os
from concurrent.futures import Executor

import numpy as np
import pytest
from folder_tools import GOLDEN, source_of

from weightsmith import convert, verify
from weightsmith.checkpoint.tensors import FileStore
from weightsmith.reference import read_ahead
from weightsmith.verification.checks import unread as checks
from weightsmith.verification.evidence import unread as evidence

pytestmark = pytest.mark.skipif(not hasattr(os, "posix_fadvise"), reason="this system takes no advice")


class AtOnce(Executor):
    def __init__(self, *_):
        pass

    def submit(self, function, *arguments):
        function(*arguments)


@pytest.mark.parametrize("ranks", [None, 1, 2])
def test_experts_are_fetched_before_they_are_read_and_not_long_before(tmp_path, monkeypatch, ranks):
    source = source_of("step3p5")
    folder = convert(source, tmp_path / "out", tp=ranks).out if ranks else source
    size = sum(file.stat().st_size for file in folder.glob("*.safetensors"))
    fetched = {file.stat().st_ino: np.zeros(file.stat().st_size, bool) for file in folder.glob("*.safetensors")}
    reads, unread, read_into = [], [], FileStore.read_into

    def advise(descriptor, offset, length, _):
        fetched[os.fstat(descriptor).st_ino][offset : offset + length] = True

    def read(store, offset, buffer):
        so_far = sum(map(np.count_nonzero, fetched.values()))
        if so_far and not unread:  # Headers and the checks of structure come first, and unread tensors last.
            reads.append((fetched[os.stat(store.path).st_ino][offset], len(buffer), so_far))
        read_into(store, offset, buffer)

    def describe(tensor):
        unread.append(tensor)
        return evidence.describe(tensor)

    monkeypatch.setattr(checks, "describe", describe)
    monkeypatch.setattr(read_ahead, "ThreadPoolExecutor", AtOnce)
    monkeypatch.setattr(read_ahead, "WINDOW_BYTES", size // 10)
    monkeypatch.setattr(os, "posix_fadvise", advise)
    monkeypatch.setattr(FileStore, "read_into", read)
    assert verify(folder, golden=GOLDEN / "step3p5/expected.safetensors").verdict == "pass"
    assert sum(count for ahead, count, _ in reads if ahead) > 0.98 * sum(count for _, count, _ in reads)
    done = 0
    for _, count, so_far in reads:
        done += count
        assert so_far - done < 0.3 * size
