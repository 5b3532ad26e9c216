"""A connection to Ray: the caller's own, one to a cluster, or a Ray started here."""

import atexit
import contextlib
import functools
import logging
import os
import site
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from weightsmith.support.errors import InputError, cause

_LOCAL: dict[str, Any] = {
    "_node_ip_address": "127.0.0.1",
    "include_dashboard": False,
    "object_store_memory": 128 << 20,
    "num_gpus": 0,
    "resources": {"TPU": 0},  # Finding a TPU also makes Ray ask a metadata server.
}


@contextlib.contextmanager
def connected(address: str) -> Iterator[Any]:
    """Usage statistics are off, and a local Ray talks to nothing but loopback."""
    settings = {"RAY_USAGE_STATS_ENABLED": "0"}
    if address == "local":
        settings["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # It holds on Linux too, and is read at import.
    with _environment(settings):
        try:
            import ray
        except ImportError:
            raise InputError("--ray needs Ray: install weightsmith with its `ray` extra") from None
        if ray.is_initialized():  # The caller's own connection stays open.
            yield ray
            return
        _start(ray, address)
        try:
            yield ray
        finally:
            ray.shutdown()


def _start(ray: Any, address: str) -> None:
    """The processes of a local Ray keep the home that they start with. This one gets its own back."""
    options, settings = {}, {}
    if address == "local":
        home = _home().name
        options, settings = _LOCAL, {"HOME": home, "USERPROFILE": home, "PYTHONUSERBASE": site.getuserbase()}
    try:
        with _environment(settings):
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **options)
    except (ConnectionError, ValueError, RuntimeError) as error:
        advice = "Check the address, or use --ray local."
        raise InputError(f"--ray {address}: cannot connect: {cause(error)}. {advice}") from None


@contextlib.contextmanager
def _environment(settings: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in settings if name in os.environ}
    os.environ.update(settings)
    try:
        yield
    finally:
        for name in settings:
            del os.environ[name]
        os.environ.update(before)


@functools.cache
def _home() -> tempfile.TemporaryDirectory[str]:
    """It lasts as long as the process, since Ray remembers the access token that it first wrote there."""
    home = tempfile.TemporaryDirectory(prefix="weightsmith-ray-")
    # Even with statistics off, Ray asks the clouds' metadata servers where it runs, unless it finds this file.
    Path(home.name, "ray_bootstrap_config.yaml").write_bytes(b"{}")
    atexit.register(home.cleanup)
    return home
