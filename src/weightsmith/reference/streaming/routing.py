"""Sees the best of some scores being picked, as by a router, in code that we did not write."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from weightsmith.reference.seeded import multipliers
from weightsmith.reference.streaming.lazy import plain

_PICKING = ("topk", "argmax", "argmin", "argsort")


class Routing(TorchFunctionMode):
    """A router is whatever takes the top k of as many scores as there are experts."""

    def __init__(self, experts: int, route: Callable[[Tensor, Tensor], Tensor]) -> None:
        """`route(scores, the model's own choice)` gives the choice to go on with. Both are [tokens, n]."""
        super().__init__()
        self.experts, self.route = experts, route

    @contextmanager
    def around(self, module: Any) -> Iterator[None]:
        """It slows every operator, so it is on only while `module` runs."""

        def enter(*_: Any) -> None:
            self.__enter__()  # type: ignore[no-untyped-call]

        def leave(*_: Any) -> None:
            self.__exit__(None, None, None)  # type: ignore[no-untyped-call]

        depth = torch._C._len_torch_function_stack()
        try:
            with module.register_forward_pre_hook(enter), module.register_forward_hook(leave, prepend=True):
                yield
        finally:
            while torch._C._len_torch_function_stack() > depth:  # The module has raised.
                leave()

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        found = function(*args, **kwargs or {})
        if function not in (torch.topk, Tensor.topk) or not args or not (kwargs or {}).get("largest", True):
            return found
        scores, own = args[0], found.indices
        if scores.shape[-1] != self.experts or own.shape[:-1] != scores.shape[:-1] or not scores.is_floating_point():
            return found
        chosen = self.route(scores.reshape(-1, self.experts), own.reshape(-1, own.shape[-1])).view(own.shape)
        return torch.return_types.topk((scores.gather(-1, chosen), chosen))


class Tilting(TorchFunctionMode):
    """Settles near-ties otherwise, wherever the best of some scores are picked. The opposite share does the others."""

    def __init__(self, share: float) -> None:
        super().__init__()
        self.share = share

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(function, "__name__", "") in _PICKING and args and args[0].is_floating_point():
            scores = plain(args[0])
            signs = multipliers(scores.numel(), 31, scores.device).view(scores.shape)
            args = (scores * (1 + self.share * signs), *args[1:])
        return function(*args, **kwargs or {})
