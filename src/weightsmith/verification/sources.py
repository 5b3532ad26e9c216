"""The checkpoint that a folder was converted from, opened only if it is needed."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.layout_names import DEFAULT_TARGET, GGUF, HF
from weightsmith.checkpoint.manifest import SourceRecord
from weightsmith.checkpoint.opening import open_source
from weightsmith.checkpoint.training import FROZEN_ADVICE
from weightsmith.checkpoint.watching import Watch
from weightsmith.reference.codecs.packed.unpacking import dequantized
from weightsmith.reference.layouts.gguf.settings.reading import own_config, readable
from weightsmith.reference.loader import Loader
from weightsmith.reference.merging.merged import Merged, merged
from weightsmith.reference.mistakes import Mistake
from weightsmith.reference.reopening import reopened
from weightsmith.reference.subject import Subject
from weightsmith.support.errors import InputError
from weightsmith.support.folding import fold
from weightsmith.verification.packed.occasion import is_quantized
from weightsmith.verification.unstated import as_far_as_it_says

_TOLERATED = (Mistake.EXTRA, Mistake.STALE_CONFIG, Mistake.NARROWED)


def layout_of(checkpoint: Checkpoint, given: str | None) -> str:
    layout = given or checkpoint.own_layout or (checkpoint.manifest and checkpoint.manifest.layout)
    if not layout and checkpoint.rank_files:
        raise InputError(
            f"{checkpoint.location}: holds an engine's rank files and no manifest, so its layout is unknown. "
            f"Name it, as in --layout {DEFAULT_TARGET}; for a source, --source-layout {DEFAULT_TARGET}."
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
    source = _sound(loader.load_source(opened or reopened(checkpoint), layout))
    if checkpoint.adapter is None:
        return source
    base = _decoded(loader, source)
    return _sound(loader.load_source(merged(loader, base), HF))


def _sound(source: Subject) -> Subject:
    location = source.checkpoint.location
    if problems := [f"{p.tensor} {p.explanation}" for p in source.problems if p.mistake not in _TOLERATED]:
        listed = [f"  {text}" for text, _ in fold(problems)[:8]]
        if (training := source.checkpoint.training) and training.without_frozen:
            listed.append(f"Frozen weights were left out when it was saved. {FROZEN_ADVICE}")
        raise InputError(f"{location}: cannot serve as a source in the layout {source.layout}:", *listed)
    if not source.stands_alone:
        raise InputError(
            f"{location}: is a part of a model, which cannot run without the main model's hidden state. "
            "Record the golden from the checkpoint that holds both."
        )
    return source


def _decoded(loader: Loader, source: Subject) -> Subject:
    if not is_quantized(source) or source.checkpoint.rank_files:
        return source
    return replace(loader, as_source=True).load(dequantized(source.checkpoint), source.layout, None)


@dataclass(frozen=True)
class SourceOptions:
    """What the user said of the source. The folder's manifest supplies the rest."""

    location: str | Path | None = None
    base: str | Path | None = None
    layout: str | None = None
    config: str | Path | None = None
    revision: str | None = None


@dataclass
class _Opening:
    """Shared by every view of one source, so that it is opened once."""

    source: Subject | None = None
    watches: list[Watch] = field(default_factory=list)


@dataclass(frozen=True)
class SourceFinder:
    loader: Loader
    folder: Checkpoint
    options: SourceOptions
    _views: tuple[Callable[[Subject], Subject], ...] = ()
    _opening: _Opening = field(default_factory=_Opening)

    @property
    def named(self) -> bool:
        return self.options != SourceOptions()

    @property
    def opened(self) -> Checkpoint | None:
        """None if nothing has asked for it."""
        return self._opening.source.checkpoint if self._opening.source else None

    def decoded(self) -> "SourceFinder":
        """For a folder that was quantised anew, where only the source's values count."""
        return replace(self, _views=(*self._views, lambda source: _decoded(self.loader, source)))

    def beside(self, copy: Subject, is_cast: bool) -> "SourceFinder":
        """Of an adapter's right merges, the source is then the one that is nearest to this copy."""

        def nearest(source: Subject) -> Subject:
            own = source.checkpoint
            return self.loader.load_source(own.beside(copy, is_cast), HF) if isinstance(own, Merged) else source

        return replace(self, _views=(*self._views, nearest))

    def finish(self) -> list[str]:
        """Raises if the source changed while it was read. Otherwise gives what there is to say of it."""
        for watch in self._opening.watches:
            watch.require_unchanged()
        if (source := self.opened) is None:
            return []
        return [
            *([f"the source is {source.location} at {source.revision}."] if source.revision else ()),
            *source.warnings,
        ]

    @cached_property
    def required(self) -> Subject:
        source = self._opening.source = self._opening.source or self._load()
        for view in self._views:
            source = view(source)
        return source

    @cached_property
    def if_there(self) -> Subject | None:
        """A source that the user named must be readable. The manifest's may be long gone, or far away."""
        manifest = self.folder.manifest
        if not self.named and (manifest is None or not Path(manifest.source.location).is_absolute()):
            return None
        try:
            source = self.required
        except InputError:
            if self.named:
                raise
            return None
        return None if same_weights(source.checkpoint, self.folder) else source

    def _load(self) -> Subject:
        given, recorded = self.options, self.folder.manifest.source if self.folder.manifest else None
        if given.location is not None:
            checkpoint = self._open_named(given.location)
            layout = recorded.layout if recorded and not (checkpoint.manifest or checkpoint.own_layout) else None
            if not given.layout and layout not in (None, HF) and not checkpoint.rank_files:
                with suppress(InputError):  # After a round trip, the original is not in the last source's layout.
                    return load_source(self.loader, checkpoint, HF)
            return load_source(self.loader, checkpoint, layout_of(checkpoint, given.layout or layout))
        if recorded is None:
            raise InputError(
                f"{self.folder.location}: has no manifest to name its source, so there is nothing to compare it "
                "with. Give --golden FILE or --source SRC."
            )
        try:
            checkpoint = self._open(
                recorded.location, given.config or recorded.config, given.revision or recorded.revision, recorded
            )
        except InputError as error:
            advice = "the manifest's source cannot be read; give --source SRC or --golden FILE."
            advice += " If only the adapter's base has moved, give --base BASE." if recorded.base else ""
            raise InputError(f"{self.folder.location}: {advice} {error}") from None
        return load_source(self.loader, checkpoint, given.layout or recorded.layout)

    def _open_named(self, location: str | Path) -> Checkpoint:
        """A source with no config is read with the one that it was converted with, or else with the folder's."""
        checkpoint = self._open(location, self.options.config, self.options.revision)
        if checkpoint.optional_config or checkpoint.metadata:
            return checkpoint
        recorded = self.folder.manifest and self.folder.manifest.source.config
        if recorded and (Path(recorded).exists() or not Path(recorded).is_absolute()):
            return self._open(location, recorded, self.options.revision)
        if (own := self.folder.optional_config) is None:
            raise InputError(f"{checkpoint.location}: has no config.json. Give one with --source-config FILE.")
        checkpoint = self._open(location, own.path, self.options.revision)
        if checkpoint.completed:
            own_warnings = (each for each in checkpoint.warnings if not each.startswith(str(own.path)))
            gaps = "what the trainer's settings do not state was taken from the folder's config, and so not checked."
            return replace(checkpoint, optional_config=checkpoint.completed, warnings=(*own_warnings, gaps))
        lent = (
            "the source has no config and was read with the folder's own, so no setting was checked that leaves the "
            "shapes alone, such as RoPE's. Give the trainer's with --source-config FILE."
        )
        return replace(checkpoint, warnings=(*checkpoint.warnings, lent)) if self.folder.is_whole_folder else checkpoint

    def _open(
        self,
        location: str | Path,
        config: str | Path | None,
        revision: str | None,
        recorded: SourceRecord | None = None,
    ) -> Checkpoint:
        watch, base, pinned = Watch(location, config), self.options.base, None
        if recorded and recorded.base and base in (None, recorded.base):
            base, pinned = recorded.base, recorded.base_revision or None
        checkpoint = open_source(location, base=base, base_revision=pinned, config=config, revision=revision)
        watch.follow(checkpoint)
        self._opening.watches.append(watch)
        return as_far_as_it_says(checkpoint, self.folder)
