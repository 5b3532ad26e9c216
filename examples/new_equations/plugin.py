"""The equations of model.py, stated again, and where their weights are in the `hf` and `fused` layouts."""

import torch

from weightsmith.reference.plugin import Linear, Model, RmsNorm


class Average:
    def __init__(self, model, at, width):
        self.keep = Linear(model, f"{at}.keep", width, width)
        self.value = Linear(model, f"{at}.value", width, width)

    def __call__(self, run, x):
        keep, values = self.keep(run, x).sigmoid(), self.value(run, x)
        states = [torch.zeros_like(x[:, 0])]
        for t in range(x.shape[1]):
            states.append(torch.lerp(values[:, t], states[-1], keep[:, t]))
        return torch.stack(states[1:], 1)


def squared_relu(run, x):
    return x.relu().square()


def build(config):
    width, inner, eps = config.size("width"), config.size("inner"), config.number("eps")
    model = Model(config.size("vocab_size"))
    table = model.weight("embed.weight", model.vocabulary, width)

    def embed(run, state):
        state.hidden = run.lookup(table, state.tokens)
        return state.hidden

    def norm(name):
        return RmsNorm(model.weight(f"{name}.weight", width), eps)

    model.step(None, "embedding", embed)
    for i in range(config.layers("depth")):
        at = f"layers.{i}"
        model.residual(i, "mixer", norm(f"{at}.norm1"), Average(model, at, width))
        up, down = Linear(model, f"{at}.up", inner, width), Linear(model, f"{at}.down", width, inner)
        model.residual(i, "mlp", norm(f"{at}.norm2"), up, squared_relu, down)

    final = norm("norm")
    head = model.weight("head.weight", model.vocabulary, width)
    model.step(None, "head", lambda run, state: final(run, state.hidden), head=head)
    return model


def hf(binding):
    """As the model saves itself: every weight under its own name."""


def fused(binding):
    binding.store("mix.weight", "keep.weight", "value.weight")


def register(registry):
    registry.add_family("Averager", build, {"hf": hf, "fused": fused})
