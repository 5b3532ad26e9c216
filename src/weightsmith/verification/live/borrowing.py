"""Runs someone else's module as for inference, and hands it back as it was."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode


@contextmanager
def borrowed(module: nn.Module) -> Iterator[None]:
    """Puts back each submodule's mode, attributes and buffers, such as a cache that a run fills."""
    saved = [(each, dict(vars(each)), dict(each._buffers)) for each in module.modules() if not is_scripted(each)]
    modes = [(each, each.training) for each in module.modules()]
    values = [(each, each.clone()) for each in module.buffers() if each.layout == torch.strided and not each.is_meta]
    try:
        with ExitStack() as stack:
            if "torch._dynamo" in sys.modules:  # Code that was compiled earlier would skip our hooks.
                stack.enter_context(torch.compiler.set_stance("force_eager"))
            for each, _ in modes:  # Not `eval()`, which some adapters override to merge their weights.
                each.training = False
            yield
    finally:
        for each, attributes, buffers in saved:
            for table, before in ((vars(each), attributes), (each._buffers, buffers)):
                table.clear()
                table.update(before)
        for each, training in modes:
            each.training = training
        for buffer, kept in values:
            if not buffer.equal(kept):
                buffer.data.copy_(kept)


def is_scripted(module: nn.Module) -> bool:
    return isinstance(module, torch.jit.ScriptModule)


class NarrowTypes(TorchFunctionMode):
    """Notes the 16-bit types that any operation gives. Under autocast, neither weights nor outputs need show them."""

    def __init__(self) -> None:
        super().__init__()
        self.seen: set[torch.dtype] = set()

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        self.note(*result if isinstance(result, tuple) else [result])
        return result

    def note(self, *values: object) -> None:
        self.seen.update(each.dtype for each in values if isinstance(each, Tensor))

    @property
    def narrowest(self) -> torch.dtype:
        return next((dtype for dtype in (torch.bfloat16, torch.float16) if dtype in self.seen), torch.float32)
