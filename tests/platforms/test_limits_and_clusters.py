import contextlib
import os
import types

import pytest
from folder_tools import snapshot, source_of

from weightsmith import InputError, convert
from weightsmith.conversion import cluster
from weightsmith.support.memory_limit import memory_limit

GIB, UNLIMITED = 1 << 30, 9223372036854771712
TASK = "slurm/uid_7/job_9/step_0/task_0"


@pytest.mark.parametrize(
    ("groups", "files", "variables", "expected"),
    [
        (None, {}, {}, None),
        ("0::/", {"memory.max": "max"}, {"SLURM_MEM_PER_NODE": "0"}, None),
        ("0::/", {"memory.max": GIB}, {}, GIB),
        (f"0::/{TASK}", {f"{TASK}/memory.max": "max", "slurm/uid_7/job_9/memory.max": 2 * GIB}, {}, 2 * GIB),
        ("4:memory:/a\n0::/", {"memory/a/memory.limit_in_bytes": UNLIMITED}, {}, None),
        (f"5:cpu:/\n4:memory:/{TASK}", {"memory/slurm/uid_7/job_9/memory.limit_in_bytes": GIB}, {}, GIB),
        ("4:memory:/docker/not-mounted", {"memory/memory.limit_in_bytes": 3 * GIB}, {}, 3 * GIB),
        ("0::/", {"memory.max": 8 * GIB}, {"SLURM_MEM_PER_NODE": "4096"}, 4 * GIB),
        (None, {}, {"SLURM_MEM_PER_CPU": "512", "SLURM_CPUS_ON_NODE": "6"}, 3 * GIB),
    ],
)
def test_the_tightest_memory_limit_is_seen(tmp_path, monkeypatch, groups, files, variables, expected):
    texts = {f"sys/fs/cgroup/{name}": value for name, value in files.items()}
    for name, value in (texts | ({"proc/self/cgroup": groups} if groups else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{value}\n")
    monkeypatch.setattr(os, "environ", variables)
    assert memory_limit(tmp_path) == expected


class InProcessRay:
    """Runs a task when its result is asked for."""

    exceptions = types.SimpleNamespace(RayError=ChildProcessError)

    def remote(self, **_):
        return lambda work: types.SimpleNamespace(remote=lambda batch: lambda: work(batch))

    def wait(self, pending):
        return pending[:1], pending[1:]

    def get(self, task):
        return task()


def test_a_write_that_a_later_task_undoes_is_found_and_written_again(tmp_path, monkeypatch):
    source, out, write, done = source_of("llama"), tmp_path / "out", cluster._write_batch, []

    def losing(batch):
        if len(done) == 1:
            with open(done[0].path, "r+b") as file:
                file.seek(done[0].offset + done[0].node.nbytes - 2)
                file.write(b"xx")
        done.append(batch[-1])
        return write(batch)

    monkeypatch.setattr(cluster, "_connected", lambda _: contextlib.nullcontext(InProcessRay()))
    monkeypatch.setattr(cluster, "_write_batch", losing)
    with pytest.raises(InputError, match="lost a write") as refusal:
        convert(source, out, ray="local")
    assert done[0].name in str(refusal.value) and not out.exists()
    assert convert(source, out, resume=True).reused
    assert snapshot(out) == snapshot(convert(source, tmp_path / "plain").out)
