"""What a folder's own manifest shows to have changed since the conversion."""

from collections.abc import Iterator

import xxhash

from weightsmith.checkpoint.config import CONFIG_NAME
from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.manifest import Manifest
from weightsmith.checkpoint.side_files import Purpose, purpose_of
from weightsmith.checkpoint.tensors import StoredTensor
from weightsmith.reference.mistakes import Mistake
from weightsmith.verification.report import Finding

_PIECE_BYTES = 1 << 20
_MISTAKES: dict[Purpose | None, Mistake] = {
    Purpose.TOKENIZER: Mistake.TOKENIZER,
    Purpose.TEMPLATE: Mistake.CHAT_TEMPLATE,
}


def edits(checkpoint: Checkpoint) -> list[Finding]:
    """Reads every byte. A manifest can show a change, and never that there was none."""
    manifest = checkpoint.manifest
    return [*_tensors(checkpoint, manifest), *_files(checkpoint, manifest)] if manifest else []


def _tensors(checkpoint: Checkpoint, manifest: Manifest) -> Iterator[Finding]:
    buffer = memoryview(bytearray(_PIECE_BYTES))
    for name in dict.fromkeys([*manifest.tensors, *checkpoint.tensors]):
        found, record = (
            [table[name] for table in checkpoint.ranks.values() if name in table],
            manifest.tensors.get(name),
        )
        if record is None or [_digest(tensor, buffer) for tensor in found] != record.digests:
            what = "added" if record is None else "changed" if found else "removed"
            yield Finding(name, Mistake.EDITED, f"was {what} after the conversion, as the manifest shows")


def _digest(tensor: StoredTensor, buffer: memoryview) -> str:
    digest = xxhash.xxh3_128()
    for offset in range(0, tensor.nbytes, len(buffer)):
        piece = buffer[: tensor.nbytes - offset]
        tensor.read_into(offset, piece)
        digest.update(piece)
    return digest.hexdigest()


def _files(checkpoint: Checkpoint, manifest: Manifest) -> Iterator[Finding]:
    for name in filter(_is_loaded, dict.fromkeys([*manifest.files, *checkpoint.side_files])):
        path = checkpoint.folder / name
        found = xxhash.xxh3_128_hexdigest(path.read_bytes()) if name in checkpoint.names else None
        if checkpoint.names and found != manifest.files.get(name):
            what = "added" if name not in manifest.files else "changed" if found else "removed"
            mistake = _MISTAKES.get(purpose_of(name), Mistake.EDITED)
            yield Finding(name, mistake, f"was {what} after the conversion, and there is no source to compare it with")


def _is_loaded(name: str) -> bool:
    return name == CONFIG_NAME or purpose_of(name) not in (None, Purpose.PAPER)
