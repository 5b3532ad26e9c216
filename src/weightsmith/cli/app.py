"""Assembles the commands, and turns every outcome into an exit code."""

import gc
import json
import os
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from weightsmith.cli import authoring, converting, verifying
from weightsmith.cli.examples import epilog
from weightsmith.cli.output import fail, log
from weightsmith.support.errors import InputError, cause, reporting_os_errors
from weightsmith.version import __version__

_ABOUT = (
    "Convert model weights between layouts, verify the result, and name the faulty tensor.\n\n"
    "Exit codes: 0 done or pass; 1 a mismatch was found; 2 bad input, or it cannot be judged."
)
_Commands = dict[str, Callable[..., None]]
_COMMANDS: _Commands = {
    "convert": converting.convert,
    "verify": verifying.verify,
    "check": verifying.check,
    "inspect": authoring.inspect,
    "diff": authoring.diff,
    "synth": converting.synth,
}
_GOLDEN: _Commands = {"record": verifying.record}
_RECIPE: _Commands = {
    "list": authoring.list_recipes,
    "show": authoring.show,
    "lint": authoring.lint,
    "draft": authoring.draft,
    "schema": authoring.schema,
}
_GUESSES = {
    "export": "convert SRC OUT --to hf --verify",
    "merge": "convert ADAPTER OUT --to hf --base BASE --verify",
    "quantize": "convert SRC OUT.gguf --quantize q8_0 --verify",
    "compare": "verify COPY --source SRC",
    "judge": "verify COPY --source SRC",
    "record": "golden record SRC FILE",
    "help": "--help",
}
"""Commands that people expect, and what does the job."""


def _app(first_word: str) -> typer.Typer:
    """Holds only the command that is asked for, since building all takes a tenth of a small conversion's time."""
    alone = first_word in _COMMANDS
    app = _group("", _ABOUT, {first_word: _COMMANDS[first_word]} if alone else _COMMANDS)
    app.callback()(_options)
    if not alone:
        app.add_typer(_group("golden", "Record golden files.", _GOLDEN), name="golden")
        app.add_typer(_group("recipe", "List, show, lint and draft recipes.", _RECIPE), name="recipe")
    return app


def _group(own_name: str, description: str, commands: _Commands) -> typer.Typer:
    # Plain help: importing rich to draw it would double the start-up time.
    group = typer.Typer(
        help=description,
        epilog=epilog(own_name),
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for name, function in commands.items():
        group.command(name, epilog=epilog(f"{own_name} {name}".strip()))(function)
    return group


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"weightsmith {__version__}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


def _refuse_a_guess(word: str) -> None:
    if word in _GUESSES:
        raise InputError(f"there is no command `{word}`. Run `weightsmith {_GUESSES[word]}`.")


def main(arguments: list[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        with reporting_os_errors():
            _refuse_a_guess("".join(arguments[:1]))
            _app("".join(arguments[:1]))(arguments, prog_name="weightsmith")
    except SystemExit as ending:
        # typer has explained a wrong command line on stderr, and no command has run.
        if ending.code == 2 and (explained := getattr(ending.__context__, "format_message", None)):
            if arguments[:1] == ["verify"] and "extra argument" in explained():
                log("To compare a copy with its source, run `weightsmith verify COPY --source SRC`.")
            if "--json" in arguments:
                print(json.dumps({"error": explained()}, indent=2))
        raise
    except InputError as error:
        fail(error, "--json" in arguments)
    except Exception as error:  # Python would exit 1, which means a mismatch.
        if os.environ.get("WEIGHTSMITH_TRACEBACK"):
            raise
        advice = "This is our bug. Please report it, with the traceback that WEIGHTSMITH_TRACEBACK=1 shows."
        fail(InputError(f"unexpected {type(error).__name__}: {cause(error)}", advice), "--json" in arguments)


def run() -> None:
    """The process's entry. Imports make many objects that never die, so the cycle collector is made lazier."""
    gc.set_threshold(100_000)
    try:
        main()
    finally:
        if "triton" not in sys.modules:  # It reports what is never collected as leaks.
            gc.freeze()  # Or the collector would scan them all once more on the way out.
