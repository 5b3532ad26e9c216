"""The checkpoint that a folder was converted from, opened only if it is needed."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.layout_names import DEFAULT_TARGET, GGUF, HF
from weightsmith.checkpoint.opening import open_checkpoint
from weightsmith.checkpoint.watching import Watch
from weightsmith.reference.codecs.packed.unpacking import dequantized
from weightsmith.reference.layouts.gguf.settings.reading import own_config, readable
from weightsmith.reference.loader import Loader
from weightsmith.reference.mistakes import Mistake
from weightsmith.reference.reopening import reopened
from weightsmith.reference.subject import Subject
from weightsmith.support.errors import InputError
from weightsmith.support.folding import fold
from weightsmith.verification.packed.occasion import is_quantized

_TOLERATED = (Mistake.EXTRA, Mistake.STALE_CONFIG, Mistake.NARROWED)


def layout_of(checkpoint: Checkpoint, given: str | None) -> str:
    layout = given or checkpoint.own_layout or (checkpoint.manifest and checkpoint.manifest.layout)
    if not layout and checkpoint.rank_files:
        raise InputError(
            f"{checkpoint.location}: holds an engine's rank files and no manifest, so its layout is unknown. "
            f"Name it, as in --layout {DEFAULT_TARGET}."
        )
    if layout == GGUF and not checkpoint.metadata:
        raise InputError(f"{checkpoint.location}: is no GGUF file, so its layout cannot be {GGUF}. Leave --layout out.")
    return layout or HF


def same_weights(one: Checkpoint, other: Checkpoint) -> bool:
    """Whether both names lead to the same files. Two folders may rightly share a file by a link."""
    ours, theirs = ({file.name for file in each.weight_files} for each in (one, other))
    return one.folder.samefile(other.folder) and bool(ours & theirs)


def load_source(loader: Loader, checkpoint: Checkpoint, layout: str) -> Subject:
    """A source is the measure of everything else, so it must be sound."""
    opened = readable(checkpoint, own_config(checkpoint, checkpoint.optional_config)) if checkpoint.metadata else None
    source = loader.load_source(opened or reopened(checkpoint), layout)
    if problems := [f"{p.tensor} {p.explanation}" for p in source.problems if p.mistake not in _TOLERATED]:
        listed = [f"  {text}" for text, _ in fold(problems)[:8]]
        raise InputError(f"{checkpoint.location}: cannot serve as a source in the layout {layout}:", *listed)
    if not source.stands_alone:
        raise InputError(
            f"{checkpoint.location}: is a part of a model, which cannot run without the main model's hidden state. "
            "Record the golden from the checkpoint that holds both."
        )
    return source


@dataclass(frozen=True)
class SourceFinder:
    loader: Loader
    folder: Checkpoint
    named: str | Path | None
    """What `--source` gave; otherwise the folder's manifest names it."""
    config: str | Path | None
    base: str | Path | None = None
    _opened: list[tuple[Watch, Checkpoint]] = field(default_factory=list)

    def decoded(self) -> "SourceFinder":
        """For a folder that was quantised anew, where only the source's values count."""
        other, source = replace(self), vars(self).get("required")
        if source and is_quantized(source) and not source.checkpoint.rank_files:
            source = replace(self.loader, as_source=True).load(dequantized(source.checkpoint), source.layout, None)
        vars(other).update({"required": source} if source else {})  # Where it is cached.
        return other

    def finish(self) -> list[str]:
        """Raises if the source changed while it was read. Otherwise gives the commit that it was read at, if any."""
        for watch, _ in self._opened:
            watch.require_unchanged()
        return [f"the source is {each.location} at {each.revision}." for _, each in self._opened[-1:] if each.revision]

    def _open(self, location: str | Path, config: str | Path | None = None, revision: str | None = None) -> Checkpoint:
        watch = Watch(location, config)
        checkpoint = open_checkpoint(location, config=config, revision=revision)
        watch.follow(checkpoint)
        self._opened.append((watch, checkpoint))
        return checkpoint

    @cached_property
    def required(self) -> Subject:
        recorded = self.folder.manifest.source if self.folder.manifest else None
        if self.named is not None:
            checkpoint = self._open(self.named)
            if checkpoint.optional_config is None and not checkpoint.metadata:
                checkpoint = self._open(self.named, config=(recorded and recorded.config) or self.config)
            layout = recorded.layout if recorded and not (checkpoint.manifest or checkpoint.own_layout) else None
            if layout not in (None, HF) and not checkpoint.rank_files:
                with suppress(InputError):  # After a round trip, the original is not in the last source's layout.
                    return load_source(self.loader, checkpoint, HF)
            return load_source(self.loader, checkpoint, layout_of(checkpoint, layout))
        if recorded is None:
            raise InputError(
                f"{self.folder.location}: has no manifest to name its source, so there is nothing to compare it "
                "with. Give --golden FILE or --source SRC."
            )
        try:
            checkpoint = self._open(recorded.location, config=recorded.config, revision=recorded.revision)
        except InputError as error:
            advice = "the manifest's source cannot be read; give --source SRC or --golden FILE."
            raise InputError(f"{self.folder.location}: {advice} {error}") from None
        return load_source(self.loader, checkpoint, recorded.layout)

    @cached_property
    def if_there(self) -> Subject | None:
        """A source that the user named must be readable. The manifest's may be long gone, or far away."""
        manifest = self.folder.manifest
        if self.named is None and (manifest is None or not Path(manifest.source.location).is_absolute()):
            return None
        try:
            source = self.required
        except InputError:
            if self.named is not None:
                raise
            return None
        return None if same_weights(source.checkpoint, self.folder) else source
