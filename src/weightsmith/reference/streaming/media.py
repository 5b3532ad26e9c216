"""Pictures and sound, and how a text holds a place for them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from weightsmith.reference.streaming.intake import Inputs, Intake
from weightsmith.reference.streaming.pictures import GRIDS, PICTURES, pictures
from weightsmith.reference.streaming.sounds import SOUNDS, sounds


@dataclass(frozen=True)
class Medium:
    word: str
    arguments: tuple[str, ...]
    candidates: Callable[[Intake], Iterator[Inputs]]
    kind: int
    """What marks its placeholders among the token types."""

    @property
    def method(self) -> str:
        return f"get_{self.word}_features"

    def token(self, intake: Intake) -> int | None:
        words = (self.word, "video") if self.word == "image" else (self.word,)
        keys = [f"{word}_token_{end}" for word in words for end in ("id", "index")]
        keys.insert(2, f"{self.word}_patch_id")
        found = intake.setting(*keys)
        found = intake.setting(*keys, within=".") if found is None else found
        return found if isinstance(found, int) and found >= 0 else None

    def brackets(self, intake: Intake) -> tuple[list[int], list[int]]:
        words = ("vision", "image") if self.word == "image" else (self.word,)
        vocabulary = intake.count("vocab_size", within="text", default=0)
        ends = (intake.setting(*(f"{word}_{end}_token_id" for word in words)) for end in ("start", "end"))
        opening, closing = ([end] if isinstance(end, int) and end < vocabulary else [] for end in ends)
        return opening, closing


MEDIA = (Medium("image", (*PICTURES, *GRIDS), pictures, 1), Medium("audio", SOUNDS, sounds, 3))
