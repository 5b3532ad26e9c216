"""What plugins may rely on in the ready-made layers."""

import pytest
import torch
from torch.nn.functional import linear, silu

from weightsmith.reference.plugin import GatedMlp, Linear, Model, Run
from weightsmith.reference.reader import Reader
from weightsmith.reference.storage import Storage


@pytest.mark.parametrize("replaced", [None, "gate", "up", "down"])
@pytest.mark.parametrize("shape", [(8,), (70, 8), (2, 50, 8)])
def test_an_mlp_calls_a_replaced_member_and_hands_out_plain_tensors(replaced, shape):
    torch.manual_seed(0)
    model = Model(1)
    mlp, x = GatedMlp(model, "mlp", 8, 12), torch.randn(shape)
    values = {name: torch.randn(weight.shape) for name, weight in model.weights.items()}
    rows = {name: lambda _, start, stop, name=name: values[name][start:stop] for name in values}
    run = Run(Reader(Storage([], torch.device("cpu")), {}, {}, overrides=rows))

    class Doubled(Linear):
        def __call__(self, run, x):
            return 2 * super().__call__(run, x.view(-1).view(x.shape)).view(-1).view(*x.shape[:-1], -1)

    if replaced:
        getattr(mlp, replaced).__class__ = Doubled
    gate, up, down = (values[f"mlp.{part}_proj.weight"] * (1 + (part == replaced)) for part in ("gate", "up", "down"))
    found = mlp(run, x)
    assert found.is_contiguous()
    torch.testing.assert_close(found, linear(silu(linear(x, gate)) * linear(x, up), down), rtol=1e-5, atol=1e-4)
