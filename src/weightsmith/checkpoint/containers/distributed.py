"""`torch.distributed.checkpoint` folders: a `.metadata`, and chunks of tensors in `*.distcp` files."""

from collections.abc import Sequence

from weightsmith.checkpoint.containers.container import Opened, require_download
from weightsmith.checkpoint.folders import Folder

METADATA_NAME = ".metadata"


class Distributed:
    def claims(self, names: Sequence[str], location: str) -> list[str]:
        return [name for name in names if self.takes(name)]

    def takes(self, name: str) -> bool:
        return name == METADATA_NAME

    def open(self, folder: Folder, files: Sequence[str]) -> Opened:
        from weightsmith.checkpoint.containers.distributed_metadata import read_distributed  # It imports numpy.

        require_download(folder)
        used = [METADATA_NAME, *(name for name in folder.names if name.endswith(".distcp") and "/" not in name)]
        return read_distributed(folder.fetch(used)[0])
