"""Opens trainers' checkpoints in which one pickle has been changed at random. Each must open or be refused.

Usage: fuzz_pickles.py SECONDS [SEED]. It fails on any other exception, on code that runs, on an input that takes over
5 s of CPU time, and if memory passes 400 MiB. A failing input is kept, and the same seed gives the same inputs.
"""

import io
import pickle
import pickletools
import random
import resource
import shutil
import signal
import struct
import sys
import tempfile
import time
import zipfile
from collections import Counter
from pathlib import Path

from weightsmith.checkpoint.opening import open_stored
from weightsmith.support.errors import InputError

CASES = Path(__file__).parents[1] / "tests/training/cases"
MOST_SECONDS, MOST_MEBIBYTES = 5, 400
RUNS_CODE = ("pickle.find_class", "os.system", "subprocess.Popen", "os.exec", "os.posix_spawn")
NUMBERS = [0, 1, -1, 2, 3, 255, 65535, 2**31 - 1, -(2**31), 2**32, 2**61 - 1, 2**62, 2**63, 2**64, 10**400]
VALUES = [None, True, 1.5, float("nan"), "", "x" * 2000, "\0/..", b"x", (), [], {}, set(), [[1]], {1: 2}, {(1,): 2}]
LATER = b"r\xff\xff\xff\x7f"


def bombs(canary):
    """Pieces of pickles, each of which leaves one value. Most would run code, hang or crash in Python's own reader."""
    text = f"{canary}".encode()
    path = b"X" + struct.pack("<I", len(text)) + text
    return [
        b"cos\nmkdir\n" + path + b"\x85R",
        b"\x8c\x02os\x8c\x05mkdir\x93" + path + b"\x85\x81",
        b"(" + path + b"ios\nmkdir\n",
        b"(cos\nmkdir\n" + path + b"o",
        b"cbuiltins\ngetattr\ncpathlib\nPath\n" + path + b"\x85R\x8c\x05touch\x86R)R",
        b"cthis\ns\n",
        b"\x82\x01",
        b"N" + LATER,
        b"\x8e" + struct.pack("<Q", 1 << 40),
        b"\x8b\xff\xff\xff\x7f",
        b"cbuiltins\nbytearray\n\x8a\x06\0\0\0\0\0\x01\x85R",
        b")" + b"\x85" * 50_000,
        b"})" + b"\x85" * 50_000 + b"Ns",
        b")" + b"2\x86" * 200,
        b"})" + b"2\x86" * 200 + b"Ns",
        b"\x8f()" + b"2\x86" * 200 + b"\x90",
        b"]2a",
        b"}2\x8c\x01a2s0" + b"]" * 5000 + b"a" * 4999,
    ]


def spelt(value):
    return pickletools.optimize(pickle.dumps(value, 2))[2:-1]


class Seed:
    """One file of a checkpoint, with its pickle's instructions. A data file of many archives is changed by bytes."""

    def __init__(self, folder, file):
        self.folder, self.file, self.original = folder, file, file.read_bytes()
        self.members, data = {}, self.original
        if file.suffix == ".distcp":
            data = b""
        elif self.original.startswith(b"PK"):
            with zipfile.ZipFile(file) as archive:
                self.members = {name: archive.read(name) for name in archive.namelist()}
            self.name = next(name for name in self.members if name.endswith("/data.pkl"))
            data = self.members[self.name]
        self.steps, stream = [], io.BytesIO(data)
        for _ in range(0 if not data else 5 if file.name.startswith("old") else 1):
            self.steps += [(code.name, data[at : stream.tell()]) for code, _, at in pickletools.genops(stream)]
        self.tail = stream.read()

    def changed(self, rng, hostile):
        if not self.steps or rng.random() < 0.15:
            return changed_bytes(self.original, rng)
        steps = list(self.steps)
        for _ in range(rng.choice([1, 1, 1, 2, 5])):
            change_step(steps, rng, hostile)
        data = b"".join(raw for _, raw in steps) + self.tail
        data = changed_bytes(data, rng) if rng.random() < 0.1 else data
        if not self.members:
            return data
        with zipfile.ZipFile(out := io.BytesIO(), "w") as archive:
            for name, content in (self.members | {self.name: data}).items():
                archive.writestr(name, content, zipfile.ZIP_DEFLATED if rng.random() < 0.03 else zipfile.ZIP_STORED)
        return out.getvalue()


def change_step(steps, rng, hostile):
    """Most changes put one value in another's place, so that the pickle still loads and its readers are reached."""
    at, choice = rng.randrange(len(steps)), rng.random()
    name, raw = steps[at]
    new = rng.choice(hostile) if rng.random() < 0.2 else spelt(rng.choice(NUMBERS + VALUES))
    if choice < 0.7:
        alike = rng.choice([each for each in rng.choices(steps, k=40) if each[0] == name] or [(name, new)])[1]
        leaves_a_value = not name.endswith(("MARK", "PROTO", "FRAME", "STOP"))
        steps[at] = name, alike if choice < 0.25 else raw + b"0" * leaves_a_value + new
    elif choice < 0.8:
        del steps[at : at + rng.choice([1, 2, 20])]
    elif choice < 0.9:
        steps[at:at] = steps[(start := rng.randrange(len(steps))) : start + rng.choice([1, 3, 50])]
    else:
        steps.insert(at, (name, rng.choice([new, rng.randbytes(1)])))
    steps[:] = steps or [("STOP", b".")]


def changed_bytes(original, rng):
    data = bytearray(original)
    for _ in range(rng.choice([1, 2, 8])):
        near_an_end = rng.randrange(min(len(data), 2000))
        at = rng.choice([rng.randrange(len(data)), near_an_end, len(data) - 1 - near_an_end])
        new = rng.choice([rng.randbytes(1), b"\xff" * 4, b"\0" * 4, b"\xff" * 8])
        data[at : at + len(new)] = new
    return bytes(data[: rng.randrange(len(data))] if rng.random() < 0.1 else data)


def seeds_in(scratch, cases):
    for case in cases:
        folder = shutil.copytree(case / "source", scratch / case.name, copy_function=shutil.copyfile)
        for file in sorted(folder.rglob("*")):
            unread = any(part.startswith(("optim", "extra", "rng", "sched")) for part in file.parts[-2:])
            if (file.suffix in (".pt", ".pth", ".bin", ".distcp") or file.name == ".metadata") and not unread:
                yield Seed(folder, file)
    for protocol in (2, 4):
        (file := scratch / f"old-{protocol}.pt").write_bytes(before_archives(protocol))
        yield Seed(file, file)


def before_archives(protocol):
    """A 2 x 3 matrix as torch 1.5 saved it."""
    storage = b"(\x8c\x07storagectorch\nFloatStorage\n\x8c\x01k\x8c\x03cpuK\x06NtQ"
    tensor = b"ctorch._utils\n_rebuild_tensor_v2\n(" + storage + b"K\0K\2K\3\x86K\1K\2\x86\x89}tR"
    first = (pickle.dumps(each, protocol) for each in (0x1950A86A20F9469CFC6C, 1001, {"little_endian": True}))
    return b"".join([*first, b"\x80\x02}\x8c\x01w", tensor, b"s.", pickle.dumps(["k"], protocol), bytes(32)])


def use(seed):
    tensors = open_stored(seed.folder, None, None, False).tensors
    for tensor in tensors.values():
        size = min(tensor.nbytes, 1 << 16)
        for offset in {0, tensor.nbytes - size}:
            tensor.read_into(offset, memoryview(bytearray(size)))


def fuzz(scratch, seed, goes_on, cases=None):
    """Counts of the outcomes. `goes_on` is told how many inputs have been tried."""
    canary, rng, outcomes = scratch / "canary", random.Random(seed), Counter()
    seeds, hostile = list(seeds_in(scratch, cases or sorted(filter(Path.is_dir, CASES.iterdir())))), bombs(canary)
    for each in {each.folder: each for each in seeds}.values():
        use(each)  # A seed that is refused as it is would test nothing.
    while goes_on(outcomes.total()):
        chosen = rng.choice(seeds)
        chosen.file.write_bytes(chosen.changed(rng, hostile))
        signal.setitimer(signal.ITIMER_PROF, MOST_SECONDS if signal.getsignal(signal.SIGPROF) is hung else 0)
        try:
            use(chosen)
            outcomes["opened"] += 1
        except InputError as error:
            assert len(str(error)) < 20_000, f"{chosen.file}: a message of {len(str(error))} characters"
            outcomes["refused"] += 1
        except BaseException as error:
            error.add_note(f"input {outcomes.total()} of seed {seed}, kept as {chosen.file}")
            raise
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
        assert not canary.exists() and "this" not in sys.modules, f"{chosen.file} ran code"
        chosen.file.write_bytes(chosen.original)
    return outcomes


def hung(*_):
    raise SystemExit(f"an input took over {MOST_SECONDS} s")


def forbid(event, args):
    if event in RUNS_CODE:
        raise SystemExit(f"an input ran code: {event} {args}")


def mebibytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1 << 20 if sys.platform == "darwin" else 1 << 10)


def main(seconds, seed=0):
    scratch, end = Path(tempfile.mkdtemp(prefix="weightsmith-fuzz-")), time.monotonic() + float(seconds)
    print(f"working in {scratch}", flush=True)
    signal.signal(signal.SIGPROF, hung)
    sys.addaudithook(forbid)
    if sys.platform == "linux":  # A huge allocation then fails, even if it is never touched.
        resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))
    outcomes = fuzz(scratch, int(seed), lambda _: time.monotonic() < end and mebibytes() < MOST_MEBIBYTES)
    print(f"{outcomes.total():,} inputs: {dict(outcomes)}; {time.process_time():.0f} s of CPU, {mebibytes():.0f} MiB")
    assert mebibytes() < MOST_MEBIBYTES and "torch" not in sys.modules
    shutil.rmtree(scratch)


if __name__ == "__main__":
    main(*sys.argv[1:])
