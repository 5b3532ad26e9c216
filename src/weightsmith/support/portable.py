"""File calls that Linux, macOS and Windows spell differently. Each looks for the call, not for the system's name."""

import contextlib
import errno
import io
import os
import shutil
from collections.abc import Callable
from pathlib import Path

NO_WAIT: int = getattr(os, "O_NONBLOCK", 0)
"""Keeps a named pipe from blocking its opening. Windows has none among its files."""
_MOST_AT_ONCE = 1 << 30  # macOS refuses a read or a write of 2 GiB.
_LARGEST_PAGE = 2 << 20


def open_descriptor(path: str | Path, flags: int) -> int:
    """Windows would otherwise translate line ends, and stop reading at a byte of 26."""
    return os.open(path, flags | getattr(os, "O_BINARY", 0), 0o666)


def read_at(descriptor: int, buffer: memoryview, offset: int) -> int:
    """Fills `buffer`, unless the file ends, and returns the count. Threads must not share the descriptor."""
    done = 0
    while done < len(buffer):
        rest = buffer[done : done + _MOST_AT_ONCE]
        if hasattr(os, "preadv"):
            count = os.preadv(descriptor, [rest], offset + done)
        else:
            os.lseek(descriptor, offset + done, os.SEEK_SET)
            with io.FileIO(descriptor, closefd=False) as file:
                count = file.readinto(rest)
        if not count:
            break
        done += count
    return done


def write_at(descriptor: int, data: memoryview, offset: int) -> None:
    """Threads must not share the descriptor."""
    while len(data):
        if hasattr(os, "pwrite"):
            count = os.pwrite(descriptor, data[:_MOST_AT_ONCE], offset)
        else:
            os.lseek(descriptor, offset, os.SEEK_SET)
            count = os.write(descriptor, data[:_MOST_AT_ONCE])
        data, offset = data[count:], offset + count


def reserve(descriptor: int, size: int) -> None:
    """Reserved blocks are faster to fill, and a full disk then shows at once."""
    if hasattr(os, "posix_fallocate"):
        try:
            return os.posix_fallocate(descriptor, 0, size)
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.EOPNOTSUPP):
                raise
    return os.ftruncate(descriptor, size)


def bytes_on_disk(path: Path) -> int:
    """Windows counts no blocks, and makes no holes unless it is asked to."""
    status = path.stat()
    return status.st_blocks * 512 if hasattr(status, "st_blocks") else status.st_size


def sync(path: Path) -> None:
    """Returns once the file or the folder would survive a power loss."""
    is_folder = path.is_dir()
    if is_folder and not hasattr(os, "O_DIRECTORY"):  # Windows opens no folder, and journals renames itself.
        return
    try:
        descriptor = open_descriptor(path, os.O_RDONLY if is_folder else os.O_RDWR)  # Windows needs it writable.
    except PermissionError:
        descriptor = open_descriptor(path, os.O_RDONLY)
    try:
        if not _flush_drive(descriptor):
            os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL or not is_folder:  # Some filesystems cannot sync a folder.
            raise
    finally:
        os.close(descriptor)


def _flush_drive(descriptor: int) -> bool:
    """On macOS, `fsync` leaves the data in the drive's own cache."""
    try:
        import fcntl
    except ImportError:
        return False
    if (full_sync := getattr(fcntl, "F_FULLFSYNC", None)) is None:
        return False
    try:
        fcntl.fcntl(descriptor, full_sync)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.ENOTTY):  # A network share lacks it.
            raise
        return False
    return True


def drop_from_cache(descriptor: int, offset: int, size: int) -> None:
    """So that the next read is answered by the disk or the server, where the system lets us ask for that."""
    if hasattr(os, "posix_fadvise"):
        first, end = offset - offset % _LARGEST_PAGE, offset + size + _LARGEST_PAGE  # Only whole pages are dropped.
        with contextlib.suppress(OSError):
            os.posix_fadvise(descriptor, first, end - first, os.POSIX_FADV_DONTNEED)


def set_owner(path: Path, user: int = -1, group: int = -1) -> None:
    """As far as this user may, on a system that has owners."""
    if hasattr(os, "chown"):
        with contextlib.suppress(OSError):
            os.chown(path, user, group)


def link_or_copy(original: Path, place: Path, most_copied: float = float("inf")) -> None:
    """For reading only. Windows lets few users make symbolic links; a folder or a larger file is then left out."""
    try:
        place.symlink_to(original)
    except (OSError, NotImplementedError):
        if original.is_file() and original.stat().st_size <= most_copied:
            shutil.copyfile(original, place)  # A hard link would count as a change of the original.


def c_function(name: str) -> Callable[..., int] | None:
    """One of the C library's that only some systems have."""
    import ctypes

    try:
        return getattr(ctypes.CDLL(None), name, None)
    except (OSError, TypeError):  # Windows has no library without a name.
        return None
