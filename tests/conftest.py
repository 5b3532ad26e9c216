"""`make test` runs a part of each sweep, and `make test-all`, with --sweeps, runs the whole.

A sweep repeats one check over families, sizes or seeds. Its `keep` picks one for each path through the code. A table
in which each row is another kind of fault, codec or config branch is no sweep, nor is the test of a past false pass.
"""

import gc
import inspect
import os
from pathlib import Path

import pytest


def pytest_addoption(parser):
    parser.addoption("--sweeps", action="store_true", help="run the whole of every sweep")
    parser.addoption("--changes", type=int, default=80, help="how many folders test_one_change.py tries")


def pytest_configure(config):
    config.addinivalue_line("markers", "sweep(keep=None): needs --sweeps, but for the parameters that `keep` accepts")
    gc.set_threshold(100_000)  # As the command does: each full collection scans all of torch and transformers.


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--sweeps"):
        config.hook.pytest_deselected(items=[item for item in items if not _always_runs(item)])
        items[:] = filter(_always_runs, items)
    gc.collect()
    gc.freeze()


def pytest_unconfigure():
    gc.unfreeze()  # Triton reports what is never collected as leaks.


def _always_runs(item):
    if not (marker := item.get_closest_marker("sweep")):
        return True
    keep = marker.kwargs.get("keep")
    return keep and keep(*(item.callspec.params[name] for name in inspect.signature(keep).parameters))


@pytest.fixture(scope="session", autouse=True)
def scratch_cache(tmp_path_factory):
    """Conversions note their sources in the user's cache. Hugging Face's would move with it, so that is pinned."""
    usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HOME", os.environ.get("HF_HOME", str(usual / "huggingface")))
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def verdict_only(request, monkeypatch):
    """Skips the search for a cause by reruns, which takes seconds and starts once the verdict is decided."""
    if not request.config.getoption("--sweeps"):
        monkeypatch.setattr("weightsmith.verification.diagnosis.by_reruns._WORK", 0)
