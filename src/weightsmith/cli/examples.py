"""The examples that end each `--help`. The tests run every one."""

EXAMPLES = {
    "": {
        "Export what a trainer saved": [
            "convert global_step_900/actor release --to hf --verify",
            "convert my-adapter merged --to hf --base BASE --verify",
        ],
        "Convert for an engine": [
            "convert my-model for-vllm --tp 2 --verify",
            "convert my-model model.gguf --verify",
        ],
        "Judge any copy": ["verify model-Q4_K_M.gguf --source my-model"],
    },
    "convert": {
        "Export a trainer's checkpoint": ["convert global_step_900/actor release --to hf --dtype bfloat16 --verify"],
        "Merge a LoRA adapter": ["convert my-adapter merged --to hf --base BASE --verify"],
        "For vLLM on two GPUs, llama.cpp and mlx-lm": [
            "convert my-model for-vllm --tp 2 --verify",
            "convert my-model model.gguf --quantize q8_0 --verify",
            "convert my-model for-mlx --to mlx --verify",
        ],
        "See the plan, and write nothing": ["convert my-model --dry-run"],
    },
    "verify": {
        "What `convert` wrote, against the source that it names": ["verify converted"],
        "Another tool's file or merge": [
            "verify model-Q4_K_M.gguf --source my-model --html report.html",
            "verify their-merge --source my-adapter --base BASE",
        ],
        "A model too large to run": ["verify converted --source my-model --weights-only"],
        "Without the source": ["verify converted --golden model.golden.safetensors"],
    },
    "check": {
        "Gate a release in CI": ["check release.yaml --junit weights.xml --html weights.html"],
        "See how many planted faults it catches": ["check release.yaml --mutate"],
    },
    "inspect": {
        "What kind of checkpoint is this?": ["inspect global_step_900/actor"],
        "Look for NaN": ["inspect my-model --stats"],
        "Trace one tensor": ["inspect converted --origin model.layers.0.mlp.gate_up_proj.weight"],
    },
    "diff": {"Bit for bit, and within a tolerance": ["diff my-model my-copy", "diff my-model my-copy --rtol 1e-3"]},
    "synth": {"A random model to try things on": ["synth config.json random-model --seed 1"]},
    "golden": {"Record one, to commit": ["golden record my-model goldens/model.safetensors"]},
    "golden record": {
        "Record one, to commit": ["golden record my-model goldens/model.safetensors"],
        "For a conversion with a cast": ["golden record my-model goldens/half.safetensors --dtype float16"],
    },
    "recipe": {"See what is bundled, and start from it": ["recipe list", "recipe show NAME-vllm > mine.yaml"]},
    "recipe list": {"Which layouts does my model have?": ["recipe list"]},
    "recipe show": {"Start your own, from a family that `recipe list` names": ["recipe show NAME-vllm > mine.yaml"]},
    "recipe lint": {"Unroll the rules for one config": ["recipe lint NAME-vllm --config config.json"]},
    "recipe draft": {"Learn the mapping from another tool's output": ["recipe draft my-model converted > mine.yaml"]},
    "recipe schema": {"For an editor's completions": ["recipe schema > recipe.schema.json"]},
}
"""By command, then by purpose."""


def epilog(command: str) -> str:
    paragraphs = [
        "\n".join([f"# {purpose}", *(f"weightsmith {line}" for line in lines)])
        for purpose, lines in EXAMPLES[command].items()
    ]
    paragraphs[0] = f"Examples:\n{paragraphs[0]}"
    return "\n\n".join(f"\b\n{paragraph}" for paragraph in paragraphs)  # The mark keeps a paragraph from rewrapping.
