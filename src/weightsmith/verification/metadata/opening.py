"""Opens a file under its own keys, or under the right config where those cannot be run."""

from weightsmith.checkpoint.config import Config
from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.reference.layouts.gguf.settings.keys import ARCHITECTURE, UnusableKey
from weightsmith.reference.layouts.gguf.settings.reading import own_config, read_keys, readable
from weightsmith.reference.loader import Loader
from weightsmith.reference.mistakes import Mistake
from weightsmith.reference.settings import UnusableSetting
from weightsmith.reference.subject import Subject
from weightsmith.reference.transformers_config import CannotLoad
from weightsmith.verification.report import Finding


def open_by_keys(
    loader: Loader, checkpoint: Checkpoint, layout: str, right: Config | None
) -> tuple[Subject, Finding | None]:
    """`right` is the golden's or the source's. If it had to stand in, the finding says for which key."""
    try:
        config = own_config(checkpoint, right or checkpoint.optional_config)
        return loader.load(readable(checkpoint, config), layout, None), None
    except (UnusableSetting, CannotLoad) as error:
        if right is None:
            raise
        if isinstance(error, UnusableKey):
            key, explanation = error.key, error.explanation
        else:
            key = read_keys(checkpoint, right).origins.get(getattr(error, "key", ""), ARCHITECTURE)
            explanation = f"gives a model that cannot be run ({error})"
    return loader.load(readable(checkpoint, right), layout, None), Finding(key, Mistake.CONFIG, explanation, key=key)
