"""Checks that vLLM generates the same tokens from a converted folder as from the original.

Runs in vLLM's environment and does not import weightsmith. With --golden it also saves vLLM's
log-probabilities on the original as a golden file for `weightsmith verify`.
"""

import argparse
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

PROMPTS = ["The capital of France is", "def fibonacci(n):", "Once upon a time, in a valley of 1,024 lakes,"]
LOCAL_AND_QUIET = {
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "HF_HUB_OFFLINE": "1",
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "VLLM_LOGGING_LEVEL": "WARNING",
    "OMP_NUM_THREADS": "1",
}


def run(folder, load_format, prompts, golden):
    import vllm

    llm = vllm.LLM(
        folder,
        load_format=load_format,
        dtype="float32",
        enforce_eager=True,
        max_model_len=128,
        max_logprobs=-1,
        kv_cache_memory_bytes=2**26,
        enable_prefix_caching=False,
    )
    greedy = vllm.SamplingParams(max_tokens=24, temperature=0, detokenize=False, ignore_eos=True)
    results = llm.generate([{"prompt_token_ids": ids} for ids in prompts], greedy, use_tqdm=False)
    generated = [list(result.outputs[0].token_ids) for result in results]
    if golden:
        save_golden(llm, prompts[-1] + generated[-1], golden)
    return generated


def save_golden(llm, ids, file):
    import numpy as np
    import vllm
    from safetensors.numpy import save_file

    width = llm.llm_engine.model_config.get_vocab_size()
    ask = vllm.SamplingParams(max_tokens=1, temperature=0, prompt_logprobs=width, logprobs=width, detokenize=False)
    (result,) = llm.generate([{"prompt_token_ids": ids}], ask, use_tqdm=False)
    # Entry t of prompt_logprobs is the prediction made at position t - 1; the last position's comes with the output.
    rows = [*result.prompt_logprobs[1:], result.outputs[0].logprobs[0]]
    logprobs = np.array([[[row[token].logprob for token in range(width)] for row in rows]], np.float32)
    save_file(
        {"input_ids": np.array([ids], np.int64), "logprobs": logprobs},
        file,
        {"oracle": f"vLLM {vllm.__version__}"},
    )


def in_own_process(*arguments):
    """One engine to a process, as an engine does not give back what it holds."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(run, *arguments).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("original", help="a folder or a hub id")
    parser.add_argument("converted", help="the folder that weightsmith wrote")
    parser.add_argument("--golden", help="where to save vLLM's log-probabilities")
    options = parser.parse_args()

    from huggingface_hub import snapshot_download
    from tokenizers import Tokenizer

    original = options.original
    if not os.path.isdir(original):
        original = snapshot_download(original, allow_patterns=["*config.json", "tokenizer*", "model*.safetensors*"])
    tokenizer = Tokenizer.from_file(os.path.join(options.converted, "tokenizer.json"))
    prompts = [tokenizer.encode(prompt).ids for prompt in PROMPTS]
    os.environ.update(LOCAL_AND_QUIET)
    expected = in_own_process(original, "auto", prompts, options.golden)
    found = in_own_process(options.converted, "sharded_state", prompts, None)
    for prompt, left, right in zip(PROMPTS, expected, found, strict=True):
        print("same     " if left == right else "DIFFERENT", repr(prompt + tokenizer.decode(right)))
    raise SystemExit(expected != found)


if __name__ == "__main__":
    main()
