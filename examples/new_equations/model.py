"""A model that transformers does not have: each layer mixes tokens by a gated running average, then has an MLP.

Run as a script, it stands in for training, and writes the folder averager/ and its golden.
"""

import json
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import nn

import weightsmith

CONFIG = {"architectures": ["Averager"], "vocab_size": 120, "width": 32, "inner": 80, "depth": 2, "eps": 1e-5}


class Layer(nn.Module):
    def __init__(self, width, inner, eps):
        super().__init__()
        self.norm1, self.norm2 = nn.RMSNorm(width, eps), nn.RMSNorm(width, eps)
        self.keep, self.value = nn.Linear(width, width, bias=False), nn.Linear(width, width, bias=False)
        self.up, self.down = nn.Linear(width, inner, bias=False), nn.Linear(inner, width, bias=False)

    def forward(self, x):
        average, averages = 0, []
        for token in self.norm1(x).unbind(1):
            keep = self.keep(token).sigmoid()
            average = keep * average + (1 - keep) * self.value(token)
            averages.append(average)
        x = x + torch.stack(averages, 1)
        return x + self.down(self.up(self.norm2(x)).relu() ** 2)


class Averager(nn.Module):
    def __init__(self, vocab_size, width, inner, depth, eps, **_):
        super().__init__()
        self.embed = nn.Embedding(vocab_size, width)
        self.layers = nn.Sequential(*(Layer(width, inner, eps) for _ in range(depth)))
        self.norm, self.head = nn.RMSNorm(width, eps), nn.Linear(width, vocab_size, bias=False)

    def forward(self, tokens):
        return self.head(self.norm(self.layers(self.embed(tokens))))


if __name__ == "__main__":
    torch.manual_seed(0)
    model = Averager(**CONFIG)
    for parameter in model.parameters():  # Fresh norms are all equal, which would hide a mix-up.
        parameter.data += 0.1 * torch.randn_like(parameter)
    Path("averager").mkdir(exist_ok=True)
    Path("averager/config.json").write_text(json.dumps(CONFIG))
    save_file(model.state_dict(), "averager/model.safetensors")
    weightsmith.record_module(model, "averager.golden.safetensors", torch.randperm(120)[None])
