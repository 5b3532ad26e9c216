"""Writes golden.safetensors: what the research code computes with checkpoint.pt."""

import torch
from model import Net

import weightsmith

net = Net()
net.load_state_dict(torch.load("checkpoint.pt")["model"])
tokens = torch.randperm(200, generator=torch.Generator().manual_seed(0))[None]
weightsmith.record_module(net, "golden.safetensors", tokens)
