"""A research model: Llama's equations under its own names, with fused projections and RoPE on adjacent pairs.

Run as a script, it stands in for training, and writes checkpoint.pt.
"""

import torch
from torch import nn
from torch.nn.functional import scaled_dot_product_attention, silu


def rotate(x, base=10000.0):
    """x is [batch, heads, positions, size]. Channels 2j and 2j + 1 turn together."""
    positions, size = x.shape[-2:]
    angles = torch.outer(torch.arange(positions), base ** (-torch.arange(0, size, 2) / size))
    pairs = torch.view_as_complex(x.float().unflatten(-1, (-1, 2)).contiguous())
    return torch.view_as_real(pairs * torch.polar(torch.ones_like(angles), angles).to(x.device)).flatten(-2).type_as(x)


class Block(nn.Module):
    def __init__(self, width, heads, inner):
        super().__init__()
        self.heads = heads
        self.norm1, self.norm2 = nn.RMSNorm(width, 1e-5), nn.RMSNorm(width, 1e-5)
        self.qkv, self.proj = nn.Linear(width, 3 * width, bias=False), nn.Linear(width, width, bias=False)
        self.fc_in, self.fc_out = nn.Linear(width, 2 * inner, bias=False), nn.Linear(inner, width, bias=False)
        self.drop = nn.Dropout(0.1)

    def forward(self, x):
        q, k, v = self.qkv(self.norm1(x)).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = scaled_dot_product_attention(rotate(q), rotate(k), v, is_causal=True)
        x = x + self.drop(self.proj(mixed.transpose(1, 2).flatten(-2)))
        value, gate = self.fc_in(self.norm2(x)).chunk(2, -1)
        return x + self.drop(self.fc_out(value * silu(gate)))


class Net(nn.Module):
    def __init__(self, vocabulary=200, width=64, heads=4, inner=160, depth=3):
        super().__init__()
        self.tok = nn.Embedding(vocabulary, width)
        self.blocks = nn.ModuleList(Block(width, heads, inner) for _ in range(depth))
        self.norm = nn.RMSNorm(width, 1e-5)
        self.out = nn.Linear(width, vocabulary, bias=False)

    def forward(self, idx, targets=None):
        x = self.tok(idx)
        for block in self.blocks:
            x = block(x)
        logits = self.out(self.norm(x))
        loss = None if targets is None else nn.functional.cross_entropy(logits.flatten(0, 1), targets.flatten())
        return logits, loss


if __name__ == "__main__":
    torch.manual_seed(0)
    net = Net()
    for parameter in net.parameters():  # Fresh norms are all equal, which would hide a mix-up.
        parameter.data += 0.1 * torch.randn_like(parameter)
    torch.save({"model": net.state_dict(), "step": 1000}, "checkpoint.pt")
