"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from weightsmith.support.errors import InputError

Source = Annotated[str, Argument(metavar="SRC", help="A folder, a file or a hub id.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object on stdout.")]
Config = Annotated[
    str | None,
    Option(metavar="FILE|ID", help="For a checkpoint with no config. A folder or hub id brings its tokenizer too."),
]
Base = Annotated[
    str | None, Option("--base", metavar="BASE", help="What an adapter was trained on. Default: the one that it names.")
]
Revision = Annotated[str | None, Option(metavar="REV", help="A hub id's branch, tag or commit.")]
Recipe = Annotated[str | None, Option(metavar="FILE", help="A recipe file, or a bundled recipe's name.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace the checkpoint in OUT, and keep the rest.")]
Device = Annotated[str, Option(metavar="auto|cpu|cuda", help="Where the reference runs.")]
Prompt = Annotated[str | None, Option(metavar="TEXT", help="The text to record a golden on.")]
Tokens = Annotated[
    str | None, Option(metavar="N|ID,ID,...", help="How many tokens to record a golden on, or their ids.")
]
Plugin = Annotated[Path | None, Option(metavar="FILE", help="A Python file that adds a layout or a family.")]
Allow = Annotated[
    list[str] | None,
    Option(metavar="NAME", help="A file, config key or tensor that was changed on purpose. May be repeated."),
]
WeightsOnly = Annotated[bool, Option("--weights-only", help="Make every check but the forward pass.")]
Html = Annotated[Path | None, Option(metavar="FILE", help="Also write the report as a page.")]
TrustRemoteCode = Annotated[bool, Option("--trust-remote-code", help="Let code from the checkpoint run.")]


def parse_tokens(text: str | None) -> int | list[int] | None:
    """`256` is a count; `1,2,3`, `1 2 3` and `[1, 2, 3]` are ids."""
    if text is None:
        return None
    try:
        numbers = [int(word) for word in text.strip(" []").replace(",", " ").split()]
    except ValueError:
        raise InputError(f"--tokens: expected a count or ids such as 1,2,3, found {text!r:.60}") from None
    return numbers[0] if text.strip().isdigit() else numbers
