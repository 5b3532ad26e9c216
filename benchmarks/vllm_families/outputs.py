"""For each prompt, the log-probabilities at every position, or an encoder's last hidden states."""

from engine_variants import cpu_vllm  # noqa: F401

# isort: split
import torch
import transformers
from vllm import LLM, SamplingParams
from vllm.config import PoolerConfig

from vllm_families import stand_ins
from vllm_families.prompts import prompts_for, vision_of


def is_encoder(config):
    return "bert" in config["model_type"]


@torch.no_grad()
def from_transformers(source, config, changes):
    model_class = getattr(transformers, config["architectures"][0])
    model = model_class.from_pretrained(
        source, dtype=torch.float32, attn_implementation="eager", experts_implementation="eager", **changes
    )
    processor = transformers.AutoProcessor if vision_of(config) else transformers.PreTrainedTokenizerFast
    encode = processor.from_pretrained(source)
    outputs = {}
    for name, (text, picture) in prompts_for(config).items():
        if picture:
            inputs = encode(text=text, images=picture, return_tensors="pt")
            # These make Gemma 3's picture tokens attend both ways, which vLLM's CPU attention does not.
            inputs.pop("token_type_ids", None)
            result = model(**inputs)
        else:
            result = model(encode(text=text, return_tensors="pt")["input_ids"])
        outputs[name] = result.last_hidden_state[0] if is_encoder(config) else result.logits[0].log_softmax(-1)
    return outputs


def from_vllm(folder, config, stand_in, **arguments):
    if stand_in:
        getattr(stand_ins, stand_in)()
    if is_encoder(config):
        arguments |= {"runner": "pooling", "pooler_config": PoolerConfig(task="token_embed", use_activation=False)}
    if vision_of(config):
        arguments |= {"limit_mm_per_prompt": {"image": 1, "video": 0}, "skip_mm_profiling": True}
    engine = LLM(
        str(folder),
        enable_prefix_caching=False,
        enforce_eager=True,
        kv_cache_memory_bytes=2**26,
        max_logprobs=-1,
        max_model_len=32,
        max_num_batched_tokens=64,
        max_num_seqs=2,
        **arguments,
    )
    ask = hidden_states if is_encoder(config) else log_probabilities
    outputs = {
        name: ask(engine, {"prompt": text} | ({"multi_modal_data": {"image": picture}} if picture else {}))
        for name, (text, picture) in prompts_for(config).items()
    }
    engine.llm_engine.engine_core.shutdown()
    return outputs


def hidden_states(engine, prompt):
    (result,) = engine.encode([prompt], pooling_task="token_embed", use_tqdm=False)
    return result.outputs.data.float()


def log_probabilities(engine, prompt):
    width = engine.llm_engine.model_config.get_vocab_size()
    everything = SamplingParams(max_tokens=1, temperature=0, prompt_logprobs=width, logprobs=width, detokenize=False)
    (result,) = engine.generate([prompt], everything, use_tqdm=False)
    rows = [*result.prompt_logprobs[1:], result.outputs[0].logprobs[0]]
    return torch.tensor([[row[token].logprob for token in range(width)] for row in rows])
