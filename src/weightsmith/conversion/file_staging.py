"""Staging where OUT is a GGUF file. Its folder is anybody's, so only this model's own names are touched there."""

import contextlib
import os
import shutil
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from weightsmith.checkpoint.gguf_format import whole_name
from weightsmith.checkpoint.manifest import manifest_beside
from weightsmith.conversion.moving import has_entries, is_folder
from weightsmith.conversion.replacing import Replacement
from weightsmith.conversion.staging import Digests, Staging
from weightsmith.support.errors import InputError
from weightsmith.support.portable import set_owner
from weightsmith.support.text import listing


class FileStaging(Staging):
    @property
    def home(self) -> Path:
        return self.out.parent

    def to_open(self, folder: Path, weight_files: Sequence[str]) -> Path:
        return folder / weight_files[0]

    def old_files(self) -> list[str]:
        """The file or its parts, however many there were, and their manifest."""
        names = sorted(os.listdir(self.home)) if self.home.is_dir() else []
        # A filesystem that ignores case lists the file under another spelling.
        own = [name for name in (self.out.name, self._manifest) if os.path.lexists(self.home / name)]
        return [*own, *(name for name in names if whole_name(name) == self.out.name != name)]

    def require_replaceable(self, overwrite: bool) -> None:
        old = self.old_files()
        if folders := [name for name in old if is_folder(self.home / name)]:
            raise InputError(f"{self.home / folders[0]}: is a folder, but a file of that name is to be written.")
        if (models := [name for name in old if name != self._manifest]) and not overwrite:
            raise InputError(f"{self.home}: already holds {listing(models)}. Choose another name, or add --overwrite.")

    def replacement(
        self, weight_files: Collection[str], tensors: Collection[str], others: Mapping[str, bytes]
    ) -> Replacement:
        old = self.old_files()
        if taken := [name for name in weight_files if name not in old and os.path.lexists(self.home / name)]:
            raise InputError(f"{self.home}: holds {listing(taken)}, which would be written over. Move that away.")
        return Replacement(frozenset(old))

    def journaled(self, fingerprint: str, source: str) -> Digests | None:
        """A run that was killed just after its files had moved leaves a journal of nothing."""
        return super().journaled(fingerprint, source) if has_entries(self.new) else None

    @property
    def _manifest(self) -> str:
        return manifest_beside(self.out.name)

    def _inherit_access(self) -> None:
        if self.old_files():  # They may be private, and the new files get their mode only at the end.
            self.new.chmod(self.new.stat().st_mode & ~0o077)

    def _publish_at_once(self, replaced: Collection[str]) -> bool:
        """One file takes another's place in one rename. Parts move one by one, the first of them last."""
        new = set(os.listdir(self.new))
        for model in sorted(set(replaced) - {self._manifest})[:1]:
            for name in new:
                with contextlib.suppress(OSError):  # A broken link.
                    shutil.copymode(self.home / model, self.new / name)
                    set_owner(self.new / name, group=(self.home / model).stat().st_gid)
        if not new == {self.out.name, self._manifest} >= set(replaced):
            return False
        for name in (self._manifest, self.out.name):
            (self.new / name).replace(self.home / name)
        return True
