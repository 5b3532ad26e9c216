import json
import subprocess
import sys
from pathlib import Path

from folder_tools import snapshot, source_of

from weightsmith import convert

# In a process of its own, as Ray reads its settings at import. The first task to reach a tensor of layer 2
# kills its own worker between two pieces.
DRIVER = """
import json, os, shutil, signal, sys
from weightsmith import InputError, convert
from weightsmith.conversion import cluster, jobs

source, out, mark, others = sys.argv[1:]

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
with cluster._connected("local"):  # Starting Ray takes longer than all the conversions.
    convert(source, out, tp=2, ray="local")
    for options in json.loads(others):
        convert(**options, ray="local")
    try:
        copy = shutil.copytree(source, out + "-source")
        convert(copy, out + "-mixed", ray="local", progress=lambda *_: os.utime(copy + "/model.safetensors"))
    except InputError as error:
        print(error)
print(os.getpid())
"""


def test_ray_gives_the_same_bytes_though_a_worker_is_killed(tmp_path):
    source, mark = source_of("plamo2"), tmp_path / "killed"
    staged = convert(source_of("qwen3-moe"), tmp_path / "staged", pp=2).out
    others = [
        {"source": str(staged), "to": "vllm", "tp": 2, "pp": 2, "ep": True, "redundant_experts": 2},
        {"source": str(source_of("step3p5-nvfp4")), "to": "hf", "dequantize": True, "dtype": "float16"},
        {"source": str(source_of("quantized").with_name("gptq-autoround")), "to": "hf", "dequantize": True},
    ]
    others = [options | {"out": str(tmp_path / str(number))} for number, options in enumerate(others)]
    command = [sys.executable, "-c", DRIVER, source, tmp_path / "ray", mark, json.dumps(others)]
    driver = subprocess.run(command, capture_output=True, text=True, timeout=240)
    assert driver.returncode == 0, driver.stderr
    assert "model.safetensors: changed during the run" in driver.stdout and not (tmp_path / "ray-mixed").exists()
    assert json.loads(mark.read_text()) != int(driver.stdout.split()[-1])
    assert snapshot(tmp_path / "ray") == snapshot(convert(source, tmp_path / "threads", tp=2).out)
    for options in others:
        on_ray = snapshot(Path(options["out"]))
        assert on_ray == snapshot(convert(**options, overwrite=True).out)
