"""transformers' run of a source that has equations of our own too, observed at those equations' blocks."""

from dataclasses import replace
from functools import partial

from weightsmith.checkpoint.layout_names import HF
from weightsmith.reference.loader import Loader
from weightsmith.reference.model import Step
from weightsmith.reference.programs.streamed import StreamedProgram
from weightsmith.reference.reader import Reader
from weightsmith.reference.settings import Settings
from weightsmith.reference.streaming.network import StreamedModel
from weightsmith.reference.streaming.outline import Tap, routers_of
from weightsmith.reference.subject import Subject
from weightsmith.reference.transformers_config import CannotLoad


def twin_of(loader: Loader, source: Subject) -> tuple[StreamedProgram, Reader]:
    """It binds a plain `hf` source by its own rules. Any other is read through the source's binding, by name."""
    where, reader, ours = source.checkpoint.location, source.reader, source.model.weights
    if source.layout == HF and not reader.quantized and not reader.rounding:
        model, reader = _as_it_loads(loader, source)
    else:
        built = loader.streamed(source.checkpoint).build(Settings(source.checkpoint.config))
        assert isinstance(built, StreamedModel)
        model = built
        theirs = model.weights.items()
        other = next(
            (n for n, w in theirs if n not in ours or (w.shape, w.experts) != (ours[n].shape, ours[n].experts)), None
        )
        if other is None:
            rows = {name: partial(reader.rows, ours[name]) for name in model.weights}
            reader = Reader(reader.storage, {}, {}, overrides=rows)
        elif source.layout == HF and not (reader.rounding and any(map(reader.rounding.spares, source.weights))):
            model, own = _as_it_loads(loader, source)
            reader = replace(own, rounding=reader.rounding and replace(reader.rounding, target={}))
        else:
            raise CannotLoad(f"{where}: transformers cannot be the oracle, as the equations have no weight {other}.")
    sources, taps = model.network.sources, []
    for step in source.main.blocks[:-1]:
        if isinstance(step, Step) and step.module:
            inside = [name for name in sources if name.startswith(f"{step.module}.")]
            taps.append(Tap(step, step.module, routers=routers_of(inside, sources)))
    return StreamedProgram(model, [*taps, Tap(source.main.blocks[-1], "")]), reader


def _as_it_loads(loader: Loader, source: Subject) -> tuple[StreamedModel, Reader]:
    twin = loader.by_transformers(source.checkpoint)
    if unfilled := next((problem.tensor for problem in twin.problems if problem.unreadable), None):
        raise CannotLoad(f"{source.checkpoint.location}: transformers finds no fitting tensor for {unfilled}.")
    assert isinstance(twin.model, StreamedModel)
    return twin.model, twin.reader
