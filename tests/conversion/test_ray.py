import json
import subprocess
import sys

from folder_tools import snapshot, source_of

from weightsmith import convert

# In a process of its own, as Ray reads its settings at import. The first task to reach a tensor of layer 2
# kills its own worker between two pieces.
DRIVER = """
import os, signal, sys
from weightsmith import convert
from weightsmith.conversion import cluster, jobs

source, out, mark = sys.argv[1:]

def write_or_die(batch):
    from weightsmith.conversion import cluster, jobs
    def die(count):
        os.kill(os.getpid(), signal.SIGKILL)
    for job in batch:
        if ".2." in job.name and not os.path.exists(mark):
            open(mark, "w").write(str(os.getpid()))
            jobs.PIECE_BYTES = 16
            jobs.write(job, die)
    return cluster._write_batch(batch)

cluster._write_batch = write_or_die
convert(source, out, tp=2, ray="local")
print(os.getpid())
"""


def test_ray_gives_the_same_bytes_though_a_worker_is_killed(tmp_path):
    source, mark = source_of("plamo2"), tmp_path / "killed"
    command = [sys.executable, "-c", DRIVER, source, tmp_path / "ray", mark]
    driver = subprocess.run(command, capture_output=True, text=True, timeout=240)
    assert driver.returncode == 0, driver.stderr
    assert json.loads(mark.read_text()) != int(driver.stdout.split()[-1])
    assert snapshot(tmp_path / "ray") == snapshot(convert(source, tmp_path / "threads", tp=2).out)
