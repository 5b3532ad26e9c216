"""A model on the Hugging Face hub, pinned to one commit. Only the files asked for are fetched."""

import re
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import huggingface_hub as hub
from huggingface_hub import constants, errors
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status  # type: ignore[attr-defined]

from weightsmith.checkpoint.config import CONFIG_NAME
from weightsmith.checkpoint.folders import Folder, LocalFolder, Subfolder
from weightsmith.checkpoint.tensors import FileStore, Store
from weightsmith.support.errors import InputError, cause

_COMMIT = re.compile(r"[0-9a-f]{40}")
_NOT_FOUND = 404
_THREADS = 8
_TIMEOUT_SECONDS = 30
_WAIT_SECONDS = (0.5, 1.0, 2.0)
_LONGEST_WAIT_SECONDS = 10
_SETTINGS_AND_TOKENIZERS = ["*config.json", "tokenizer*", "*.model", "*.tiktoken", "*.jinja", "*.py"]


def open_hub(repo: str, revision: str | None, headers_only: bool) -> tuple[Folder, str, list[str]]:
    """The model's folder, its commit, and notes. A cached copy may be out of date, so it serves only offline."""
    if constants.HF_HUB_OFFLINE:
        return _open_cached(repo, revision)
    try:
        info = _ask_for_commit(repo, revision) if revision and _COMMIT.fullmatch(revision) else _ask(repo, revision)
    except errors.RevisionNotFoundError:
        info = None
    except errors.RepositoryNotFoundError:
        raise InputError(
            f"{repo}: no such file or folder here, and the hub has no model of this name that you may read. "
            "Check the spelling; for a private or gated model, run `hf auth login`."
        ) from None
    except Exception as error:  # the hub client's transport errors share no base class across versions
        raise InputError(
            f"{repo}: no such file or folder here, and asking the hub failed "
            f"({cause(error)}). Try later, or check your token; to use a cached copy, set HF_HUB_OFFLINE=1."
        ) from None
    if info is None:
        if revision and _COMMIT.fullmatch(revision):
            with suppress(InputError):  # A commit's copy cannot be out of date.
                return _open_cached(repo, revision)
        raise InputError(f"{repo}: the hub has no revision {revision!r} of this model.")
    names = sorted(sibling.rfilename for sibling in info.siblings or ())
    folder = HubFolder(repo, str(info.sha), names, headers_only)
    if CONFIG_NAME in names:
        # One request by branch name lets the cache map it to the commit later, without the hub.
        with _reporting(f"{repo}/{CONFIG_NAME}"):
            hub.hf_hub_download(repo, CONFIG_NAME, revision=revision)
    return folder, folder.commit, [f"{repo} is read at commit {folder.commit}."]


def _ask_for_commit(repo: str, commit: str) -> hub.ModelInfo | None:
    """A mirror may answer for branches alone."""
    try:
        return _ask(repo, commit)
    except errors.HfHubHTTPError as error:
        if error.response.status_code != _NOT_FOUND:
            raise
    latest = _ask(repo, None)
    return latest if latest.sha == commit else None


def _ask(repo: str, revision: str | None) -> hub.ModelInfo:
    ask = partial(hub.HfApi().model_info, repo, revision=revision, timeout=_TIMEOUT_SECONDS)
    for wait in _WAIT_SECONDS:
        try:
            return ask()
        except (errors.RevisionNotFoundError, errors.RepositoryNotFoundError):
            raise
        except Exception as error:
            response = error.response if isinstance(error, errors.HfHubHTTPError) else None
            if response is not None and response.status_code == _NOT_FOUND:
                raise
            asked = "" if response is None else response.headers.get("retry-after", "")
            time.sleep(min(int(asked), _LONGEST_WAIT_SECONDS) if asked.isdecimal() else wait)
    return ask()


def _open_cached(repo: str, revision: str | None) -> tuple[Folder, str, list[str]]:
    """The copy may be a part of the model, as `hf download --include` leaves it. Missing weights show on opening."""
    find = partial(hub.snapshot_download, repo, revision=revision, local_files_only=True)
    try:
        cached = Path(find(allow_patterns=[]))
    except (OSError, ValueError):
        raise InputError(
            f"{repo}: no such file or folder here, and no copy in the hub's cache. To fetch it, unset HF_HUB_OFFLINE."
        ) from None
    notes = [f"{'Offline: ' * constants.HF_HUB_OFFLINE}{repo} is read at the cached commit {cached.name}."]
    try:
        find(allow_patterns=_SETTINGS_AND_TOKENIZERS, ignore_patterns=["*/*"])
    except errors.LocalEntryNotFoundError as error:
        notes.append(f"Some of its settings or tokenizer files are not cached, and so are left out. {error}")
    return LocalFolder(cached), cached.name, notes


class HubFolder:
    def __init__(self, repo: str, commit: str, names: list[str], headers_only: bool) -> None:
        self.location, self.commit, self.names, self.headers_only = repo, commit, names, headers_only
        self.path = Path(constants.HF_HUB_CACHE, f"models--{repo.replace('/', '--')}", "snapshots", commit)

    def has(self, name: str) -> bool:
        return name in self.names

    def fetch(self, names: Sequence[str]) -> list[Path]:
        with ThreadPoolExecutor(_THREADS) as pool:
            return list(pool.map(self._download, names))

    def stores(self, names: Sequence[str]) -> list[tuple[Store, int]]:
        with ThreadPoolExecutor(_THREADS) as pool:
            return list(pool.map(self._store, names))

    def inner(self, name: str) -> Folder:
        return Subfolder(self, name)

    def outer(self) -> Folder | None:
        return None

    def _download(self, name: str) -> Path:
        with _reporting(f"{self.location}/{name}"):
            return Path(hub.hf_hub_download(self.location, name, revision=self.commit))

    def _store(self, name: str) -> tuple[Store, int]:
        if self.headers_only and not (self.path / name).is_file():
            url = hub.hf_hub_url(self.location, name, revision=self.commit)
            remote = _RemoteStore(f"{self.location}/{name}", url)
            return remote, remote.request(0, 1)[1]
        path = self._download(name)
        return FileStore(str(path)), path.stat().st_size


@dataclass(frozen=True, slots=True)
class _RemoteStore:
    path: str
    url: str

    def read_into(self, offset: int, buffer: memoryview) -> None:
        if len(buffer):
            data = self.request(offset, len(buffer))[0]
            if len(data) != len(buffer):
                raise InputError(f"{self.path}: asked the hub for {len(buffer)} bytes and got {len(data)}.")
            buffer[:] = data

    def request(self, offset: int, count: int) -> tuple[bytes, int]:
        """A range of the file, and the whole file's size."""
        headers = {**build_hf_headers(), "range": f"bytes={offset}-{offset + count - 1}"}
        with (
            _reporting(self.path),
            hub.get_session().stream("GET", self.url, headers=headers, timeout=_TIMEOUT_SECONDS) as response,
        ):
            hf_raise_for_status(response)
            if response.status_code != 206:
                raise ValueError("the server does not serve byte ranges, so headers cannot be read alone")
            return response.read(), int(response.headers["content-range"].rpartition("/")[2])


@contextmanager
def _reporting(where: str) -> Iterator[None]:
    try:
        yield
    except errors.GatedRepoError:
        raise InputError(f"{where}: gated. Accept its terms on the hub, then run `hf auth login`.") from None
    except Exception as error:
        raise InputError(f"{where}: could not be fetched from the hub ({cause(error)}).") from None
