import json

import pytest
import torch
import torch.distributed.checkpoint as dcp
import torch.nn.functional as F
from folder_tools import assert_same_bits, load
from transformers import AutoModelForCausalLM

from weightsmith import convert, synth, verify

HEADS, KV_HEADS, SIZE = 6, 2, 8
CONFIG = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "dtype": "float32",
    "vocab_size": 50,
    "hidden_size": 48,
    "intermediate_size": 40,
    "num_hidden_layers": 2,
    "num_attention_heads": HEADS,
    "num_key_value_heads": KV_HEADS,
    "rms_norm_eps": 1e-5,
    "rope_theta": 100.0,
}


def adjacent_pair_logits(weights, ids):
    """Llama as trained: channels 2j and 2j + 1 of a head are one complex number, which RoPE turns."""
    angles = torch.outer(torch.arange(len(ids)), 100.0 ** -(torch.arange(0, SIZE, 2) / SIZE))

    def norm(x, name):
        return F.rms_norm(x, x.shape[-1:], weights[f"{name}.weight"], 1e-5)

    def linear(x, name):
        return x @ weights[f"{name}.weight"].T

    def turn(x):
        return torch.view_as_real(torch.complex(x[..., 0::2], x[..., 1::2]) * torch.exp(1j * angles)).flatten(-2)

    x = weights["tok_embeddings.weight"][ids]
    for layer in ("layers.0", "layers.1"):
        h = norm(x, f"{layer}.attention_norm")
        q, k, v = (linear(h, f"{layer}.attention.w{p}").unflatten(1, (-1, SIZE)).transpose(0, 1) for p in "qkv")
        mixed = F.scaled_dot_product_attention(turn(q), turn(k), v, is_causal=True, enable_gqa=True)
        x = x + linear(mixed.transpose(0, 1).flatten(1), f"{layer}.attention.wo")
        h, mlp = norm(x, f"{layer}.ffn_norm"), f"{layer}.feed_forward"
        x = x + linear(F.silu(linear(h, f"{mlp}.w1")) * linear(h, f"{mlp}.w3"), f"{mlp}.w2")
    return linear(norm(x, "norm"), "output")


@pytest.mark.filterwarnings("ignore:torch.distributed is")
@pytest.mark.parametrize("tied", [False, True])
def test_a_training_checkpoint_exports_to_transformers_and_comes_back(tmp_path, tied):
    config = tmp_path / "config.json"
    config.write_text(json.dumps(CONFIG | {"tie_word_embeddings": tied}))
    weights = load(synth(config, tmp_path / "random", layout="torchtitan").out)
    weights.setdefault("output.weight", weights["tok_embeddings.weight"])
    training = {"optimizer": {"state.norm.weight.exp_avg": torch.ones(48)}, "train_state": {"step": 7}}
    dcp.save(weights | training, checkpoint_id=tmp_path / "step-7", no_dist=True)

    done = convert(tmp_path / "step-7", tmp_path / "hf", from_layout="torchtitan", to="hf", config=config)
    assert done.dropped["training state is not part of the model"] == ["optimizer.state.norm.weight.exp_avg"]
    model, loading = AutoModelForCausalLM.from_pretrained(tmp_path / "hf", output_loading_info=True)
    assert not any(loading.values())
    ids = torch.arange(3, 43)
    torch.testing.assert_close(model(ids[None]).logits[0], adjacent_pair_logits(weights, ids), rtol=0, atol=2e-5)
    assert verify(tmp_path / "hf", tokens=16).verdict == "pass"

    convert(tmp_path / "hf", tmp_path / "back", to="torchtitan")
    assert_same_bits(load(tmp_path / "back"), weights)
