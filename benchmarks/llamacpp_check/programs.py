"""Runs llama.cpp and weightsmith, each as a process."""

import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np


class Failure(Exception):
    pass


def run(*command: object, given: bytes = b"") -> bytes:
    done = subprocess.run(list(map(str, command)), input=given, capture_output=True)
    if done.returncode:
        lines = done.stderr.decode(errors="replace").strip().splitlines()
        telling = [line for line in lines if "error" in line.lower() or "ASSERT" in line] or lines[-4:]
        raise Failure(f"{Path(str(command[0])).name} exited with {done.returncode}: {' '.join(telling[:4])}")
    return done.stdout


def weightsmith(*arguments: object) -> bytes:
    return run(sys.executable, "-m", "weightsmith", *arguments)


class LlamaCpp:
    """An installation, with `driver.c` compiled against its own header."""

    def __init__(self, prefix: Path, scratch: Path) -> None:
        self._prefix, self._driver = prefix, scratch / "driver"
        source, libraries = Path(__file__).with_name("driver.c"), prefix / "lib"
        linking = ["-L", libraries, f"-Wl,-rpath,{libraries}", "-lllama", "-lggml"]
        run(os.environ.get("CC", "cc"), source, "-I", prefix / "include", *linking, "-o", self._driver)

    def logits(self, file: Path, ids: Sequence[int]) -> np.ndarray:
        answer = run(self._driver, "logits", file, given=np.array(ids, np.int32).tobytes())
        return np.frombuffer(answer, np.float32).reshape(len(ids), -1)

    def encode(self, file: Path, texts: Sequence[str]) -> list[list[int]]:
        answer = run(self._driver, "encode", file, given="".join(f"{text}\0" for text in texts).encode())
        ids = np.frombuffer(answer, np.int32)
        return [part[:-1].tolist() for part in np.split(ids, np.flatnonzero(ids == -1) + 1)[:-1]]

    def stops(self, file: Path) -> set[int]:
        return set(np.frombuffer(run(self._driver, "stops", file), np.int32).tolist())

    def quantize(self, file: Path, kind: str) -> Path:
        out = file.with_name(f"{file.stem}-{kind}.gguf")
        run(self._prefix / "bin/llama-quantize", file, out, kind, 1)
        return out
