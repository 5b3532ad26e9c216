"""`verify` of an 8B Llama beside transformers, which loads it in float32 and runs it once."""

import subprocess
import sys

from harness import WEIGHTSMITH, compare, measure, reading, scratch, size_of, synth
from verify import LLAMA_8B, PEER

TOKENS, MOST_RATIO, MOST_GIB = 512, 0.4, 4
TINY = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "vocab_size": 32000}
TINY |= {"num_attention_heads": 4, "num_key_value_heads": 2}
GPU_MEMORY = """
import sys, torch, weightsmith
report = weightsmith.verify(sys.argv[1], golden=sys.argv[2], device=sys.argv[3])
assert (report.verdict, report.device) == ("pass", sys.argv[3])
print(torch.cuda.max_memory_reserved() / 2**30)
"""


def checks(device):
    on_gpu = device == "cuda"
    with scratch() as work:
        source = synth(LLAMA_8B if on_gpu else LLAMA_8B | TINY, work / "source")
        out, golden = work / "out", work / "golden.safetensors"
        measure([*WEIGHTSMITH, "convert", source, out])
        measure([*WEIGHTSMITH, "golden", "record", source, golden, "--tokens", TOKENS, "--device", device])
        print(f"  {size_of(out) / 1e9:.2f} GB", flush=True)
        gibibytes = float(subprocess.check_output([sys.executable, "-c", GPU_MEMORY, out, golden, device]))
        commands = {
            "verify": [*WEIGHTSMITH, "verify", out, "--golden", golden, "--device", device],
            "transformers": [sys.executable, "-c", PEER, source, TOKENS, device],
        }
        results = compare(
            commands, 3 if on_gpu else 1, lambda label: measure(reading(out if label == "verify" else source))
        )
    ratio = results["verify"].seconds / results["transformers"].seconds
    if on_gpu:
        yield "verify / transformers", lambda: (ratio <= MOST_RATIO, f"{ratio:.2f} x (at most {MOST_RATIO})")
        yield "GPU memory", lambda: (gibibytes <= MOST_GIB, f"{gibibytes:.2f} GiB (at most {MOST_GIB})")
    else:
        print(f"  {ratio:.2f} x and {gibibytes:.0f} GiB of GPU memory, which a rehearsal holds to no target")
