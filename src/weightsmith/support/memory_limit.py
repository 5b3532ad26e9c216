"""How much memory this process may use, where a container or a batch scheduler sets a limit."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_NO_LIMIT = 1 << 60  # Version 1 of control groups spells it as a number near 2 ** 63.


def memory_limit(root: Path = Path("/")) -> int | None:
    """In bytes, which the page cache counts against too. None where only the machine's size limits it."""
    return min((limit for limit in (*_of_groups(root), *_of_slurm()) if 0 < limit < _NO_LIMIT), default=None)


def _of_groups(root: Path) -> Iterator[int]:
    """Slurm limits the job, and runs a task some groups below it. In a container, only the top may be mounted."""
    try:
        lines = os.fsdecode((root / "proc/self/cgroup").read_bytes()).splitlines()
    except OSError:
        return
    for line in lines:
        controllers, _, name = line.partition(":")[2].partition(":")
        if not controllers:
            mount, file = root / "sys/fs/cgroup", "memory.max"
        elif "memory" in controllers.split(","):
            mount, file = root / "sys/fs/cgroup" / controllers, "memory.limit_in_bytes"
        else:
            continue
        group = PurePosixPath(name.lstrip("/"))
        for level in (group, *group.parents):
            with contextlib.suppress(OSError, ValueError):  # Absent, or "max".
                yield int((mount / level / file).read_bytes())


def _of_slurm() -> Iterator[int]:
    """A cluster may enforce these by polling, with no control group. They are in MiB."""
    for names in (["SLURM_MEM_PER_NODE"], ["SLURM_MEM_PER_CPU", "SLURM_CPUS_ON_NODE"]):
        with contextlib.suppress(KeyError, ValueError):
            yield math.prod(int(os.environ[name]) for name in names) << 20
