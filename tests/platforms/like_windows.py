"""Makes this Linux process lack what Windows lacks, and refuse what Windows refuses."""

import ctypes
import errno
import fcntl
import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

ABSENT_CALLS = (
    *("pread", "preadv", "pwrite", "pwritev", "posix_fallocate", "posix_fadvise", "fdatasync", "sync", "statvfs"),
    *("copy_file_range", "chown", "fchown", "sched_getaffinity", "fork", "O_NONBLOCK", "O_DIRECTORY"),
)
ABSENT_MODULES = ("fcntl", "resource", "pwd", "grp", "termios")
BINARY = 1 << 30
_REAL = {name: getattr(os, name) for name in ("open", "replace", "unlink", "fsync", "statvfs")} | {"CDLL": ctypes.CDLL}


def imitate(patch):
    """`patch` is a pytest.MonkeyPatch."""
    import filelock

    # It has code of its own for Windows, and here keeps Linux's: either way, a lock that the system holds.
    for name, module in list(sys.modules.items()):
        if name.startswith(filelock.__name__) and vars(module).get("os") is os:
            patch.setattr(module, "os", SimpleNamespace(**vars(os)))
    for name in ABSENT_CALLS:
        patch.delattr(os, name)
    for name in ABSENT_MODULES:
        patch.setitem(sys.modules, name, None)
    for function in (_open, _rename, _replace, _unlink, _fsync, _symlink):
        patch.setattr(os, function.__name__.lstrip("_"), function)
    patch.setattr(os, "O_BINARY", BINARY, raising=False)
    patch.setattr(ctypes, "CDLL", _library)
    patch.setattr(shutil, "disk_usage", _disk_usage)
    patch.setattr(shutil, "_use_fd_functions", False)


def _open(path, flags, *rest, **options):
    if sys._getframe(1).f_globals["__name__"].startswith("weightsmith"):
        assert flags & BINARY, f"{path} is opened in text mode"
        if os.path.isdir(path):
            raise PermissionError(errno.EACCES, "a folder cannot be opened", path)
    return _REAL["open"](path, flags & ~BINARY, *rest, **options)


def _replace(source, target):
    _require_closed(source, target)
    if os.path.isdir(target):
        raise PermissionError(errno.EACCES, "a folder cannot be replaced", target)
    _REAL["replace"](source, target)


def _rename(source, target):
    if os.path.lexists(source) and os.path.lexists(target):
        raise FileExistsError(errno.EEXIST, "exists", target)
    _replace(source, target)


def _unlink(path):
    _require_closed(path)
    _REAL["unlink"](path)


def _fsync(descriptor):
    if fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
        raise OSError(errno.EBADF, "not open for writing")
    _REAL["fsync"](descriptor)


def _symlink(*_, **__):
    raise OSError(errno.EINVAL, "a required privilege is not held")


def _library(name, *rest, **options):
    return _REAL["CDLL"](os.fspath(name), *rest, **options)  # None is a TypeError.


def _disk_usage(path):
    found = _REAL["statvfs"](path)
    return SimpleNamespace(free=found.f_bavail * found.f_frsize)


def _require_closed(*paths):
    """A file that is open or mapped cannot be renamed or deleted, nor can a folder above it."""
    used = {line.split(None, 5)[-1] for line in Path("/proc/self/maps").read_text("utf-8").splitlines()}
    for descriptor in os.listdir("/proc/self/fd"):
        with suppress(OSError):
            used.add(os.readlink(f"/proc/self/fd/{descriptor}"))
    for path in map(os.path.abspath, paths):
        if any(name == path or name.startswith(path + "/") for name in used):
            raise PermissionError(errno.EACCES, "it is in use", path)
