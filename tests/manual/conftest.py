import huggingface_hub.constants
import pytest

from manual.shell import IS_DOCS_CHECK


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if not IS_DOCS_CHECK:  # A name with no stand-in may look like a hub id.
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "no-cache"))
