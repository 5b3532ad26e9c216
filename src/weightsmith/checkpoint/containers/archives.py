"""The zip archive that `torch.save` writes, in a file or in a range of one: where its members lie."""

import io
import os
import struct
import zipfile
import zlib
from functools import lru_cache
from typing import Any

from msgspec import Struct

from weightsmith.checkpoint.limits import MAX_METADATA_BYTES, check_limit
from weightsmith.checkpoint.tensors import FileStore, Store, read_bytes
from weightsmith.support.errors import InputError

_LOCAL_HEADER = struct.Struct("<4s22xHH")  # Its mark, and the lengths of the name and the extra field.
_MOST_PICKLE_RATIO = 64  # Real pickles shrink about tenfold.
_MOST_DEFLATE_RATIO = 1040  # The format's own limit.


class Archive:
    """Holds no file open."""

    def __init__(self, path: str, where: str, offset: int, length: int) -> None:
        self.where, self._file, self._offset, self._length = where, FileStore(path), offset, length
        try:
            with zipfile.ZipFile(_ByteRange(self._file, offset, length)) as archive:
                self._members = {member.filename.partition("/")[2]: member for member in archive.infolist()}
        except (zipfile.BadZipFile, struct.error, ValueError, NotImplementedError, EOFError, OverflowError):
            raise self._damaged() from None
        order = self._members.get("byteorder")
        if order and order.file_size == len("big"):
            raise InputError(f"{where}: saved on a big-endian machine, which is not supported.")
        if "constants.pkl" in self._members:
            raise InputError(f"{where}: is a TorchScript program. Load it yourself and save its state dict alone.")

    def pickle(self) -> bytes:
        member = self._member("data.pkl")
        most = min(MAX_METADATA_BYTES, max(1 << 20, _MOST_PICKLE_RATIO * member.compress_size))
        check_limit(self.where, "bytes in its pickle", member.file_size, most)
        store, start, size = self.locate("data.pkl")
        data = read_bytes(store, start, size)
        if member.CRC not in (0, zlib.crc32(data)):  # torch can be told to save no checksums.
            raise InputError(f"{self.where}: damaged: its pickle fails the checksum. Download or copy it again.")
        return bytes(data)

    def checksum(self, name: str) -> int:
        """0 if none was saved."""
        return self._member(name).CRC

    def locate(self, name: str) -> tuple[Store, int, int]:
        """A store, and the member's start and size in it."""
        member = self._member(name)
        if not 0 <= member.header_offset <= self._length - _LOCAL_HEADER.size:
            raise self._damaged()
        header = read_bytes(self._file, self._offset + member.header_offset, _LOCAL_HEADER.size)
        mark, *lengths = _LOCAL_HEADER.unpack(header)
        start, size, packed = member.header_offset + len(header) + sum(lengths), member.file_size, member.compress_size
        if mark != b"PK\x03\x04" or start + packed > self._length:
            raise self._damaged()
        if member.compress_type == zipfile.ZIP_STORED and size == packed:
            return self._file, self._offset + start, size
        if member.compress_type == zipfile.ZIP_DEFLATED and size <= _MOST_DEFLATE_RATIO * packed:
            path = self._file.path
            return _Deflated(path, os.stat(path).st_mtime_ns, self._offset + start, packed, size), 0, size
        raise InputError(f"{self.where}: {name} is damaged, or packed in a way that torch cannot read. Save it again.")

    def _member(self, name: str) -> zipfile.ZipInfo:
        if name not in self._members:
            raise InputError(f"{self.where}: damaged, or not a PyTorch file: the archive has no {name!r:.80}.")
        return self._members[name]

    def _damaged(self) -> InputError:
        return InputError(
            f"{self.where}: truncated or damaged: its {self._length} bytes are not a whole archive. Download it again."
        )


class _Deflated(Struct, frozen=True):
    """A member of an archive that was compressed afterwards. It is unpacked whole."""

    path: str
    modified: int
    start: int
    packed: int
    size: int

    def read_into(self, offset: int, buffer: memoryview) -> None:
        buffer[:] = memoryview(_inflated(self))[offset : offset + len(buffer)]


@lru_cache(maxsize=4)
def _inflated(member: _Deflated) -> bytes:
    packed = read_bytes(FileStore(member.path), member.start, member.packed)
    try:
        data = zlib.decompressobj(-zlib.MAX_WBITS).decompress(packed, member.size + 1)
    except zlib.error:
        data = b""
    if len(data) != member.size:
        raise InputError(f"{member.path}: damaged: the data at byte {member.start} does not unpack. Download it again.")
    return data


class _ByteRange(io.BytesIO):
    """A byte range of a file, with as much of a file's interface as zipfile needs to list members."""

    def __init__(self, file: FileStore, start: int, length: int) -> None:
        self.file, self.start, self.length, self.position = file, start, length, 0

    def tell(self) -> int:
        return self.position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self.position = max(0, (0, self.position, self.length)[whence] + offset)
        return self.position

    def read(self, size: Any = -1) -> bytes:
        left = max(0, self.length - self.position)
        count = left if size is None or size < 0 else min(size, left)
        check_limit(self.file.path, "bytes in the archive's directory", count, MAX_METADATA_BYTES)
        data = read_bytes(self.file, self.start + self.position, count)
        self.position += count
        return bytes(data)
