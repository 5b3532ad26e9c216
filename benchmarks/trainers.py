"""FSDP's and ZeRO-3's files of a 1.1B model in float32, converted beside `cp -r`. Needs 14 GB under TMPDIR, and 6 GB
of memory to write them. Open files are counted on Linux alone.
"""

import os
import subprocess
import sys
import time
from pathlib import Path

from convert import LLAMA
from harness import WEIGHTSMITH, compare, judge, remove, report, scratch, synth

RANKS = (8, 80)


def write(kind, ranks, model, run):
    """Without the optimizer's moments, so that `cp` copies the weights alone."""
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
    from folder_tools import config_of, load
    from trainer_files import save_fsdp, save_zero

    state, config = load(Path(model)), config_of(Path(model))
    if kind == "FSDP":
        save_fsdp(Path(run), state, (int(ranks),), config=config)
    else:
        save_zero(Path(run), state, 3, int(ranks), config=config, moments=False)
    os.sync()


def most_open_files(command):
    process, most = subprocess.Popen(command, stdout=subprocess.DEVNULL), 0
    while process.poll() is None:
        try:
            most = max(most, len(os.listdir(f"/proc/{process.pid}/fd")))
        except OSError:
            break
        time.sleep(0.002)
    assert process.wait() == 0
    return most


def bench(kind, model, folder):
    run, out = folder / "run", folder / "out"
    converting, memory, files = [*WEIGHTSMITH, "convert", run, out, "--to", "hf"], [], []
    for ranks in RANKS:
        print(f"{kind}, {ranks} ranks", flush=True)
        subprocess.run([sys.executable, __file__, kind, str(ranks), model, run], check=True)
        commands = {"cp -r": ["cp", "-r", run, out], "convert": converting}
        found = compare(commands, repeats=3 if ranks == RANKS[0] else 1, before=lambda _: remove(out))
        ratio = found["convert"].seconds / found["cp -r"].seconds
        if ranks == RANKS[0]:
            judge("time", ratio, 2)
        else:
            report("time", ratio)
        judge("memory", found["convert"].mebibytes, 300, "MiB")
        remove(out)
        memory.append(found["convert"].mebibytes)
        files.append(most_open_files(converting))
        subprocess.run([*WEIGHTSMITH, "diff", model, out], check=True, stdout=subprocess.DEVNULL)
        remove(out)
        remove(run)
    judge("memory with ten times the ranks", memory[1] / memory[0], 2)
    if all(files):
        judge(f"open files with ten times the ranks ({files[1]} and {files[0]})", files[1] / files[0], 2)


def main():
    with scratch() as folder:
        model = synth(LLAMA | {"dtype": "float32"}, folder / "model")
        for kind in ("FSDP", "ZeRO-3"):
            bench(kind, model, folder)


if __name__ == "__main__":
    write(*sys.argv[1:]) if sys.argv[1:] else main()
