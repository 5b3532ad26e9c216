"""Stops a forked conversion at a seeded system call, by SIGKILL, Ctrl-C or a full disk, and then resumes it."""

import errno
import itertools
import os
import random
import shutil
import signal
import sys
import threading

import pytest
from folder_tools import RELEASED, load, rewrite, snapshot, source_of

from weightsmith import InputError, convert
from weightsmith.conversion import jobs, moving, threads

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
OPTIONS = {"tp": 2, "max_shard_size": "100KB", "fsync": True}
WRITES = {"pwrite", "write", "posix_fallocate", "mkdir"}
CHANGES = WRITES | {"rename", "unlink", "rmdir", "fsync", "flock"}


def stopped_run(source, out, how, point, calls=CHANGES, **options):
    """Returns how many of `calls` the run made, if it got to its end, up to 254."""
    if pid := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    counter = itertools.count()

    def watch(frame, event, function):
        if event == "c_call" and function.__name__ in calls and next(counter) == point:
            if how == "full":
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            os.kill(os.getpid(), signal.SIGKILL if how == "kill" else signal.SIGINT)

    code = 255
    try:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.setprofile(watch)
        sys.setprofile(watch)
        convert(source, out, **OPTIONS | options)
        code = min(next(counter), 254)
    except (InputError, KeyboardInterrupt):
        code = 0
    finally:
        os._exit(code)


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    """The source, the finished bytes, and how many calls of each kind an overwriting run makes."""
    root = tmp_path_factory.mktemp("resume")
    source = shutil.copytree(source_of("llama"), root / "source")
    convert(source, root / "out", **OPTIONS)
    counts = [stopped_run(source, root / "out", "kill", -1, calls, overwrite=True) for calls in (CHANGES, WRITES)]
    assert 100 < counts[1] < counts[0] < 254
    return source, snapshot(root / "out"), counts


@pytest.mark.sweep(keep=lambda seed: seed % 60 < 12)  # 12 kills, 6 interrupts and 6 full disks.
@pytest.mark.parametrize("seed", range(90))
def test_a_run_stopped_anywhere_resumes_to_the_same_bytes(clean, tmp_path, monkeypatch, seed):
    source, finished, counts = clean
    rng, out = random.Random(seed), tmp_path / "out"
    how = "kill" if seed < 60 else ("interrupt", "full")[seed % 2]
    overwrite, before, old = rng.random() < 0.5, snapshot(source), {}
    if overwrite:
        convert(source, out)
        old = snapshot(out)
    exchanges = rng.random() < 0.7
    if not exchanges:
        monkeypatch.setattr(moving, "exchange", lambda *_: False)
    calls, count = (WRITES, counts[1]) if how == "full" else (CHANGES, counts[0])
    point = rng.randrange(count) if seed % 3 else count - rng.randrange(1, 45)  # A third aim at the finish.
    assert stopped_run(source, out, how, point, calls, overwrite=overwrite) != 255
    assert snapshot(source) == before
    assert snapshot(out) in (old, finished) or (not exchanges and not (out / "config.json").exists())
    for config in tmp_path.rglob("config.json"):  # Whatever a loader would take is whole.
        assert not config.read_bytes() or snapshot(config.parent) in (old, finished)
    convert(source, out, resume=True, overwrite=overwrite, **OPTIONS)
    assert snapshot(out) == finished
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_a_resumed_run_writes_only_what_is_missing_or_damaged(clean, tmp_path, monkeypatch):
    source, finished, _ = clean
    monkeypatch.setattr(threads, "_thread_count", lambda: 1)  # Or the file to damage may not have been reached.
    stopped_run(source, tmp_path / "out", "kill", 30, {"pwrite"})
    assert not list(tmp_path.rglob("*.safetensors")) and not list(tmp_path.rglob("config.json"))
    journaled = len((tmp_path / ".out.partial/journal").read_text().splitlines()) - 1
    with next(tmp_path.rglob("model-rank-0-part-0.*")).open("r+b") as file:  # As after a power loss.
        file.seek(5000)
        file.write(bytes(100))
    written, write = [], jobs.write
    monkeypatch.setattr(jobs, "write", lambda job, advance: written.append(job) or write(job, advance))
    done = convert(source, tmp_path / "out", resume=True, **OPTIONS)
    assert (done.reused, len(written)) == (journaled - 1, 44 - journaled + 1) and journaled > 10
    assert snapshot(tmp_path / "out") == finished


@pytest.mark.parametrize("change", ["source", "config", "recipe", "option"])
def test_a_change_since_the_interrupted_run_is_noticed(tmp_path, change):
    source = shutil.copytree(source_of("plamo2"), tmp_path / "source")
    recipes = shutil.copytree(RELEASED / "format-1/bundled", tmp_path / "recipes")
    options = OPTIONS | {"recipe": recipes / "plamo2-vllm.yaml"}
    stopped_run(source, tmp_path / "out", "kill", 90, {"pwrite"}, **options)
    if change == "source":
        stat = (file := source / "model.safetensors").stat()
        rewrite(file, lambda tensors: tensors["model.embed_tokens.weight"].neg_())
        os.utime(file, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    elif change == "option":
        options["dtype"] = "float32"
    else:
        file = source / "config.json" if change == "config" else recipes / "pieces/plamo2.yaml"
        file.write_text(file.read_text().replace("1 / 5", "1 / 4").replace("50000", "40000"))
    if change in ("source", "config"):
        with pytest.raises(InputError, match="source has changed since the interrupted run"):
            convert(source, tmp_path / "out", resume=True, **options)
    done = convert(source, tmp_path / "out", resume=change in ("recipe", "option"), **options)
    assert done.reused == 0 and "started over" in done.notes[-1]
    assert snapshot(tmp_path / "out") == snapshot(convert(source, tmp_path / "fresh", **options).out)


def test_a_stop_at_each_step_of_replacing_files_loses_nothing(clean, tmp_path):
    source, out = clean[0], tmp_path / "out"
    options = {"max_shard_size": "1GB", "fsync": False, "overwrite": True}
    mine = {"notes.txt": b"mine", ".git/HEAD": b"ref"}
    new = snapshot(convert(source, tmp_path / "new", tp=2).out) | mine
    (out / ".git").mkdir(parents=True)
    for name, data in mine.items():
        (out / name).write_bytes(data)
    seen = set()
    for point, how in itertools.product(range(100), ("kill", "interrupt")):
        old = snapshot(convert(source, out, overwrite=True).out)
        code = stopped_run(source, out, how, point, {"rename", "rmdir"}, **options)
        found = snapshot(out)
        assert mine.items() <= found.items()
        assert found in (old, new) or "config.json" not in found
        assert found == new or set(old.values()) <= set(snapshot(tmp_path).values())
        with pytest.raises(InputError, match="is not empty"):  # Even a run that is refused makes OUT whole.
            convert(source, out)
        assert snapshot(out) in (old, new)
        seen.add((found in (old, new), snapshot(out) == new))
        if code > 0:
            break
    assert len(seen) == 4 and code != 255


def test_space_is_reserved_where_the_c_library_must_read_to_do_so(tmp_path, monkeypatch):
    def emulated(descriptor, offset, size):
        os.pread(descriptor, 1, offset)
        os.ftruncate(descriptor, offset + size)

    expected = snapshot(convert(source_of("llama"), tmp_path / "plain").out)
    monkeypatch.setattr(os, "posix_fallocate", emulated)
    stopped_run(source_of("llama"), tmp_path / "out", "kill", 9, {"pwrite"}, tp=1, max_shard_size=None)
    done = convert(source_of("llama"), tmp_path / "out", resume=True)
    assert done.reused and snapshot(done.out) == expected


def test_resume_does_not_take_another_conversion_for_its_own(tmp_path):
    convert(source_of("llama"), tmp_path / "out")
    with (tmp_path / "out/model-rank-0-part-0.safetensors").open("r+b") as file:
        file.seek(-2, os.SEEK_END)
        file.write(b"xx")
    with pytest.raises(InputError, match="is not empty"):
        convert(source_of("llama"), tmp_path / "out", resume=True)


def test_fsync_flushes_every_file_before_the_rename_and_the_parent_after(tmp_path, monkeypatch):
    out, synced = tmp_path / "out", []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append((os.fstat(descriptor).st_ino, out.exists())))
    convert(source_of("llama"), out, fsync=True)
    assert {(path.stat().st_ino, False) for path in (out, *out.iterdir())} <= set(synced)
    assert (tmp_path.stat().st_ino, True) in synced


@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_a_replaced_data_file_of_a_distributed_checkpoint_is_noticed(tmp_path):
    import torch.distributed.checkpoint as dcp

    for name, sign in (("source", 1), ("other", -1)):
        tensors = {key: sign * tensor for key, tensor in load(source_of("llama")).items()}
        dcp.save(tensors, checkpoint_id=tmp_path / name, no_dist=True)

    def interrupt(stage, done, total):
        if done > total / 2:
            raise KeyboardInterrupt

    options = {"config": source_of("llama") / "config.json"}
    with pytest.raises(KeyboardInterrupt):
        convert(tmp_path / "source", tmp_path / "out", progress=interrupt, **options)
    shutil.copy(tmp_path / "other/__0_0.distcp", tmp_path / "source")
    with pytest.raises(InputError, match="source has changed"):
        convert(tmp_path / "source", tmp_path / "out", resume=True, **options)


@pytest.mark.parametrize(
    ("case", "first", "options"),
    [
        ("llama", {"to": "torchtitan"}, {"to": "vllm", "pp": 2}),
        ("qwen3-moe", {"pp": 2}, {"to": "vllm", "ep": True, "redundant_experts": 2}),
        ("step3p5-fp8", {"to": "hf"}, {"to": "hf", "tp": 1, "dequantize": True, "dtype": "float16"}),
    ],
)
def test_chains_exports_and_every_kind_of_rank_resume(tmp_path, case, first, options):
    source = convert(source_of(case), tmp_path / "source", **first).out
    assert stopped_run(source, tmp_path / "out", "kill", 20, {"pwrite"}, **options) == -signal.SIGKILL
    done = convert(source, tmp_path / "out", resume=True, **OPTIONS | options)
    assert done.reused > 0
    assert snapshot(done.out) == snapshot(convert(source, tmp_path / "fresh", **OPTIONS | options).out)
