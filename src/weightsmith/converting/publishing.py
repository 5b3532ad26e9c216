"""The command that puts an output on the hub."""

import glob
import os
import shlex

from weightsmith.checkpoint.gguf_format import is_gguf
from weightsmith.checkpoint.layout_names import GGUF, HF, MLX
from weightsmith.conversion.api import Converted


def upload_command(done: Converted) -> str | None:
    """None for an engine's own layout, which no loader takes from the hub."""
    if done.out is None or done.dry_run or done.left_in or done.to_layout not in (HF, GGUF, MLX):
        return None
    parts = [name for name in done.files if is_gguf(name)]
    local, words = done.out, [done.out.name if parts else "."]
    if len(parts) > 1:  # Their folder may hold anything else.
        first, count = parts[0].rsplit("-00001-", 1)
        local, words = done.out.parent, [".", "--include", f"{glob.escape(first)}-?????-{count}"]
    path = os.path.join(".", local) if str(local).startswith("-") else str(local)
    return shlex.join(["hf", "upload", "OWNER/NAME", path, *words])
