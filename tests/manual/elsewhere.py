"""The documented commands that `make test` does not run, and the target that does."""

import re
import shlex

DOCS_CHECK = "docs-check"
TARGETS = {
    r"(python3? -m )?pip install |python3? -m venv ": DOCS_CHECK,
    r"weightsmith check .*--mutate": DOCS_CHECK,
    r"vllm serve ": "vllm-check",
    r"mlx_lm\.generate ": "mlx-check",
    r"llama-(cli|server|quantize) |\S*python benchmarks/llamacpp_check": "llamacpp-check",
    r"\S*python benchmarks/faults\.py": "faults",
    r"\S*python benchmarks/architectures\.py": "sweep",
    r"\S*python benchmarks/(convert|verify|scan_and_delta)\.py": "bench",
}


def targets_for(line):
    """None of them, for a command that is to run here."""
    words = shlex.split(line, comments=True)
    if words[0] == "make":
        return [word for word in words[1:] if "=" not in word]
    return [target for pattern, target in TARGETS.items() if re.match(pattern, line)]
