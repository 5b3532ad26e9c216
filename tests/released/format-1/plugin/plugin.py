"""GPT-2's forward pass, and where its weights are in the `hf` and `linear` layouts."""

import torch
from torch.nn.functional import gelu, layer_norm

from weightsmith.reference.plugin import Linear, Model, attend


class LayerNorm:
    def __init__(self, model, name, width, eps):
        self.gain, self.bias = model.weight(f"{name}.weight", width), model.weight(f"{name}.bias", width)
        self.eps = eps

    def __call__(self, run, x):
        return layer_norm(x, x.shape[-1:], run.tensor(self.gain), run.tensor(self.bias), self.eps)


class Attention:
    def __init__(self, model, name, width, heads):
        self.qkv = [Linear(model, f"{name}.{part}", width, width, bias=True, heads=heads) for part in "qkv"]
        self.out = Linear(model, f"{name}.c_proj", width, width, bias=True)
        self.heads = heads

    def __call__(self, run, x):
        q, k, v = (linear(run, x).unflatten(-1, (self.heads, -1)) for linear in self.qkv)
        return self.out(run, attend(q, k, v).flatten(-2))


class Mlp:
    def __init__(self, model, name, width, inner):
        self.up = Linear(model, f"{name}.c_fc", inner, width, bias=True)
        self.down = Linear(model, f"{name}.c_proj", width, inner, bias=True)

    def __call__(self, run, x):
        return self.down(run, gelu(self.up(run, x), approximate="tanh"))


def build(config):
    config.only(activation_function="gelu_new", scale_attn_weights=True, tie_word_embeddings=True)
    config.only(scale_attn_by_inverse_layer_idx=False, add_cross_attention=False)
    width, heads, eps = (
        config.size("n_embd"),
        config.size("n_head"),
        config.number("layer_norm_epsilon", 1e-5),
    )
    inner = config.size("n_inner", 4 * width)
    model = Model(config.size("vocab_size"), positions=config.size("n_positions"))

    tokens = model.weight("transformer.wte.weight", model.vocabulary, width)
    places = model.weight("transformer.wpe.weight", model.positions, width)

    def embed(run, state):
        positions = torch.arange(state.tokens.shape[1], device=state.tokens.device)
        state.hidden = run.lookup(tokens, state.tokens) + run.lookup(places, positions)
        return state.hidden

    model.step(None, "embedding", embed, module="transformer.drop")
    for i in range(config.layers("n_layer")):
        at = f"transformer.h.{i}"
        links = LayerNorm(model, f"{at}.ln_1", width, eps), Attention(model, f"{at}.attn", width, heads)
        model.residual(i, "attention", *links, module=f"{at}.attn")
        links = LayerNorm(model, f"{at}.ln_2", width, eps), Mlp(model, f"{at}.mlp", width, inner)
        model.residual(i, "mlp", *links, module=f"{at}.mlp")

    norm = LayerNorm(model, "transformer.ln_f", width, eps)
    head = model.weight("lm_head.weight", model.vocabulary, width)
    model.step(None, "head", lambda run, state: norm(run, state.hidden), head=head)
    return model


def hf(binding):
    """As published: q, k and v fused, and every matrix stored [in, out]."""
    inner, width = binding.model.weights["transformer.h.0.mlp.c_fc.weight"].shape
    qkv = "q.weight", "k.weight", "v.weight"
    binding.store("c_attn.weight", *qkv, shape=(width, 3 * width), arrange=torch.t)
    binding.store("c_attn.bias", "q.bias", "k.bias", "v.bias")
    binding.adjust("attn.c_proj.weight", shape=(width, width), arrange=torch.t)
    binding.adjust("mlp.c_fc.weight", shape=(width, inner), arrange=torch.t)
    binding.adjust("mlp.c_proj.weight", shape=(inner, width), arrange=torch.t)
    if "wte.weight" in binding.headers:  # the published file lacks the prefix that save_pretrained writes
        binding.move("transformer.", "")
    binding.tie("transformer.wte.weight", "lm_head.weight")
    binding.ignore(r".*\.attn\.(masked_)?bias")


def linear(binding):
    """Ours: one `nn.Linear` for each projection, so only the names differ from the equations' weights."""
    modules = {f"attn.{part}": f"attn.{part}_proj" for part in "qkv"}
    modules |= {"attn.c_proj": "attn.o_proj", "mlp.c_fc": "mlp.up_proj", "mlp.c_proj": "mlp.down_proj"}
    for old, new in modules.items():
        binding.store(f"{new}.weight", f"{old}.weight")
        binding.store(f"{new}.bias", f"{old}.bias")
    binding.move("transformer.", "")
    binding.tie("transformer.wte.weight", "lm_head.weight")


def register(registry):
    registry.add_family("GPT2LMHeadModel", build, {"hf": hf, "linear": linear}, transformers=True)
