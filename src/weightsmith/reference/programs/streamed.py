"""transformers' own code as a program. Hooks only watch it: the weights come through lazy tensors."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from weightsmith.reference.model import Block
from weightsmith.reference.programs.program import LOGITS, TOKENS, CannotRun, Conditions, Emitted
from weightsmith.reference.reader import Reader
from weightsmith.reference.run import Run
from weightsmith.reference.streaming.inputs import seeded_inputs
from weightsmith.reference.streaming.internals import unrecorded
from weightsmith.reference.streaming.lazy import Feed
from weightsmith.reference.streaming.network import Network, StreamedModel, has_forward
from weightsmith.reference.streaming.outline import Tap
from weightsmith.reference.streaming.outputs import by_position, first_tensor, named_outputs, pieces_of
from weightsmith.reference.streaming.routing import Routing, Tilting
from weightsmith.reference.transformers_config import Refused, quietly, version
from weightsmith.support.errors import InputError

_LONG_TEXT, _LARGE_MEDIUM = 1024, 200_000
"""Past these many tokens, or numbers of a picture or a sound, plain attention would take gigabytes."""
_SWITCHES = {"use_cache": False}


@dataclass(frozen=True)
class StreamedProgram:
    model: StreamedModel
    taps: Sequence[Tap]
    """The last is the model's own output, unless it lacks its head."""
    lacking: Collection[str] = ()
    """The weights that NaN stands in for. That shows which further outputs they reach, and those are not given."""
    output = LOGITS
    needs = ()
    lost_positions = 0

    @staticmethod
    def without(model: StreamedModel, lacking: Collection[str]) -> "StreamedProgram":
        taps = []
        for tap in model.network.taps:
            own = tuple(weight for weight in tap.block.own if weight.name not in lacking)
            if own == tap.block.own:
                taps.append(tap)
            elif tap.block.layer is None and not (tap.block.head and tap.block.head.name in lacking):
                taps.append(replace(tap, block=replace(tap.block, own=own)))
        return StreamedProgram(model, taps, lacking)

    def _filled_in(self, reader: Reader) -> Reader:
        def blank(columns: int, expert: int, start: int, stop: int) -> Tensor:
            return torch.full((stop - start, columns), torch.nan, device=reader.device)

        absent = {name: partial(blank, self.model.weights[name].columns) for name in self.lacking}
        return replace(reader, overrides={**reader.overrides, **absent}) if absent else reader

    @property
    def naming(self) -> str:
        return "transformers" if self.model.network.as_format_1 else "published"

    @property
    def takes(self) -> frozenset[str]:
        return self.model.network.takes

    @property
    def blocks(self) -> Sequence[Block]:
        return [tap.block for tap in self.taps]

    def inputs(self, tokens: Tensor | None, reader: Reader, exact: bool) -> Mapping[str, Tensor]:
        if not has_forward(self.model.network.entry):
            raise self._refusal("it has no forward method")
        reader = self._filled_in(reader)
        spare = self.model.network.again()  # A module may remember a trial.

        def call(method: Callable[..., Any], arguments: Mapping[str, Tensor]) -> Any:
            feed = spare.feed(reader, self.model.constants)
            feed.run, feed.dry = Run(reader), True
            with quietly():
                return _call(spare, method, arguments, reader)

        try:
            return seeded_inputs(spare, call, tokens, exact, self.model.positions)
        except Refused as refusal:
            raise self._refusal(f"no input was found that it runs on ({refusal}). Give one in a --golden") from None

    def run(
        self, inputs: Mapping[str, Tensor], reader: Reader, observe: Callable[[Emitted], None], conditions: Conditions
    ) -> Mapping[str, Tensor]:
        network, tokens = self.model.network, inputs[TOKENS].shape[-1] if TOKENS in inputs else 0
        reader = self._filled_in(reader)
        with self._refusing(), quietly():
            session = _Session(network, network.feed(reader, self.model.constants), tokens, conditions)
            with session.watching([tap for tap in self.taps if tap.module], reader, observe):
                named = named_outputs(_call(network, network.entry, inputs, reader, conditions.fused))
                run = session.feed.run
        if self.taps[-1].module:
            return {}
        head = self.taps[-1].block
        for name in list(named)[1:] if self.lacking else ():
            if named[name].isnan().any():
                del named[name]
        outputs = {name: Emitted(head, pieces_of(values, tokens), values) for name, values in named.items()}
        idle = self.model.weights.keys() - session.feed.read
        observe(replace(next(iter(outputs.values())), peak=lambda: run.peak, outputs=outputs, idle=idle))
        return {}

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        try:
            yield
        except _Observers as carried:
            raise carried.args[0] from None
        except Refused as refusal:
            if isinstance(refusal.__cause__, InputError | OSError):
                raise refusal.__cause__ from None
            raise self._refusal(str(refusal)) from None

    def _refusal(self, reason: str) -> CannotRun:
        return CannotRun(f"{type(self.model.network.module).__name__} cannot be run with {version()}: {reason}.")


def _call(
    network: Network, method: Callable[..., Any], inputs: Mapping[str, Tensor], reader: Reader, fused: bool = False
) -> Any:
    whole = method is network.entry
    given = {
        name: values.to(reader.device, copy=True)
        for name, values in inputs.items()
        if name in network.takes or not whole
    }
    sizes = (
        values.numel() / (_LARGE_MEDIUM if values.is_floating_point() else _LONG_TEXT) for values in given.values()
    )
    network.skeleton.attend_in_pieces(fused or max(sizes, default=0) > 1)
    with torch.random.fork_rng([]):  # Some models draw even when they only infer.
        # Seeding every device formats a stack trace for each one that is not in use.
        (torch.default_generator if reader.device.type == "cpu" else torch).manual_seed(0)
        return method(**given, **{key: value for key, value in _SWITCHES.items() if whole and key in network.takes})


class _Observers(BaseException):
    """Carries what an observer has raised through the model's own code."""


@dataclass
class _Session:
    """One run of the model, or of one of its layers."""

    network: Network
    feed: Feed
    tokens: int
    conditions: Conditions
    _calls: dict[str, tuple[Any, Any]] = field(default_factory=dict)
    """The arguments of the layer that is running."""
    _seen: set[str] = field(default_factory=set)
    _paused: bool = False

    @contextmanager
    def watching(self, taps: Sequence[Tap], reader: Reader, observe: Callable[[Emitted], None]) -> Iterator[None]:
        module = self.network.module
        self.feed.run = self._fresh(reader)
        with ExitStack() as hooks:
            if self.conditions.tilt:
                hooks.enter_context(Tilting(self.conditions.tilt))
            for path in dict.fromkeys(tap.within for tap in taps if tap.within):
                noting = partial(self._note_call, path)
                hooks.enter_context(module.get_submodule(path).register_forward_pre_hook(noting, with_kwargs=True))
            for tap in taps:
                own, emit = module.get_submodule(tap.module), partial(self._emit, tap, observe)
                register = own.register_forward_pre_hook if tap.before else own.register_forward_hook
                hooks.enter_context(register(emit, with_kwargs=True))
                for path, count in tap.routers:
                    routing = Routing(count, partial(self._route, tap.block))
                    hooks.enter_context(routing.around(module.get_submodule(path)))
            yield

    def _fresh(self, reader: Reader) -> Run:
        return Run(reader, None, self.conditions.precision, peak=0.0 if self.conditions.peaks else None)

    def _route(self, block: Block, scores: Tensor, own: Tensor) -> Tensor:
        if self._paused:
            return own
        follow, run = self.conditions.follow.get(block.key), self.feed.run
        run.follow = None if follow is None else follow.to(scores.device)
        return run.route(scores, own.shape[-1], own)

    def _note_call(self, path: str, module: Any, args: Any, kwargs: Any) -> None:
        if not self._paused:  # A layer that fills a cache would find it filled, if it were run again.
            cached = any(hasattr(each, "get_seq_length") for each in (*args, *kwargs.values()))
            self._calls = {} if cached else {path: (_with_own_state(args), kwargs)}

    def _emit(
        self, tap: Tap, observe: Callable[[Emitted], None], module: Any, args: Any, kwargs: Any, output: Any = None
    ) -> None:
        """A layer that is called again, as where layers share their weights, is compared on its first call."""
        values = (
            None
            if self._paused or tap.block.key in self._seen
            else first_tensor((args, kwargs) if tap.before else output)
        )
        if values is None:
            return
        run, call = self.feed.run, self._calls.get(tap.within or "")
        replay = partial(self._replay, tap, call) if call else None
        if run.peak is not None:
            run.rounded(values)
        self._seen.add(tap.block.key)
        self._paused = True
        try:
            stream = by_position(values)
            observe(
                Emitted(
                    tap.block, pieces_of(stream, self.tokens), stream, run.chosen, run.ties, replay, lambda: run.peak
                )
            )
        except Exception as error:
            raise _Observers(error) from None
        finally:
            self._paused, self.feed.run = False, self._fresh(run.reader)

    def _replay(self, tap: Tap, call: tuple[Any, Any], reader: Reader) -> Emitted:
        found: list[Emitted] = []

        def keep(emitted: Emitted) -> None:  # The layer may go on to write into it.
            stream = emitted.stream.clone()
            found.append(replace(emitted, output=pieces_of(stream, self.tokens), stream=stream))

        with (
            unrecorded(),
            _Session(self.network, self.feed, self.tokens, self.conditions).watching([tap], reader, keep),
        ):
            self.network.module.get_submodule(tap.within)(*_with_own_state(call[0]), **call[1])
        return found[0]


def _with_own_state(args: Sequence[Any]) -> tuple[Any, ...]:
    return (*(each.clone() if isinstance(each, Tensor) else each for each in args[:1]), *args[1:])
