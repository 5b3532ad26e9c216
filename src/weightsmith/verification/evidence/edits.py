"""What a folder's own manifest shows to have changed since the conversion."""

import xxhash

from weightsmith.checkpoint.config import CONFIG_NAME
from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.side_files import GENERATION_NAME, TEMPLATE_NAMES, TOKENIZER_FILE


def edited_files(checkpoint: Checkpoint) -> list[str]:
    """The config, tokenizer and generation files that are no longer as the manifest recorded them."""
    recorded = checkpoint.manifest.files if checkpoint.manifest else {}
    return [
        name
        for name, digest in recorded.items()
        if TOKENIZER_FILE.fullmatch(name) or name in (*TEMPLATE_NAMES, GENERATION_NAME, CONFIG_NAME)
        if not (path := checkpoint.folder / name).is_file() or xxhash.xxh3_128_hexdigest(path.read_bytes()) != digest
    ]
