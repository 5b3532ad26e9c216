"""The checkpoint that a folder was converted from, opened only if it is needed."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.opening import open_checkpoint
from weightsmith.reference.loading import Loaded, Loader
from weightsmith.support.errors import InputError
from weightsmith.verification.record import layout_of, load_source


@dataclass(frozen=True)
class Source:
    loader: Loader
    folder: Checkpoint
    named: str | Path | None
    """What `--source` gave; otherwise the folder's manifest names it."""
    config: str | Path | None

    @cached_property
    def required(self) -> Loaded:
        recorded = self.folder.manifest.source if self.folder.manifest else None
        if self.named is not None:
            checkpoint = open_checkpoint(self.named)
            if checkpoint.optional_config is None:
                checkpoint = open_checkpoint(self.named, config=(recorded and recorded.config) or self.config)
            layout = recorded.layout if recorded and not checkpoint.manifest else None
            if layout not in (None, "hf") and not checkpoint.rank_files:
                with suppress(InputError):  # After a round trip, the original is not in the last source's layout.
                    return load_source(self.loader, checkpoint, "hf")
            return load_source(self.loader, checkpoint, layout_of(checkpoint, layout))
        if recorded is None:
            raise InputError(
                f"{self.folder.location}: has no manifest to name its source, so there is nothing to compare it "
                "with. Give --golden FILE or --source SRC."
            )
        try:
            checkpoint = open_checkpoint(recorded.location, config=recorded.config, revision=recorded.revision)
        except InputError as error:
            advice = "the manifest's source cannot be read; give --source SRC or --golden FILE."
            raise InputError(f"{self.folder.location}: {advice} {error}") from None
        return load_source(self.loader, checkpoint, recorded.layout)

    @cached_property
    def if_there(self) -> Loaded | None:
        """A source that the user named must be readable. The manifest's may be long gone, or far away."""
        if self.named is not None:
            return self.required
        if self.folder.manifest is None or not Path(self.folder.manifest.source.location).is_absolute():
            return None
        try:
            return self.required
        except InputError:
            return None
