"""Name patterns of `drop` rules: `*` stays within a dotted segment, `**` is any run of whole segments."""

import re
from bisect import bisect_left

from msgspec import Struct

from weightsmith.recipe.scope import Scope, template_pieces
from weightsmith.support.errors import InputError
from weightsmith.support.globs import compiled, glob_regex

_MAX_WILDCARDS = 4  # Each one multiplies the time that a failing match can take.


class NamePattern(Struct, frozen=True):
    text: str
    regex: str | None
    """None when `text` is a plain name."""
    captures: tuple[str, ...]

    def candidates(self, names: list[str]) -> list[str]:
        """The few of `names` (sorted) that are worth matching."""
        literals = re.split(r"\.?\*\*\.?|\*|\{\w+\}", self.text)
        low, high = bisect_left(names, literals[0]), bisect_left(names, literals[0] + chr(0x10FFFF))
        longest = max(literals, key=len)
        return [name for name in names[low:high] if longest in name]

    def match(self, name: str) -> dict[str, int] | None:
        """The captured indices, or None."""
        if self.regex is None:
            return {} if name == self.text else None
        found = compiled(self.regex).fullmatch(name)
        return dict(zip(self.captures, map(int, found.groups()), strict=True)) if found else None


def compile_pattern(template: str, scope: Scope, where: str, capture: bool) -> NamePattern:
    """With `capture`, an `{index}` that no enclosing `each` sets matches any integer."""
    pieces, captures = list(template_pieces(template)), []
    for place in range(1, len(pieces), 2):
        if capture and pieces[place].isidentifier() and pieces[place] not in scope.indices:
            captures.append(pieces[place])
            pieces[place] = f"{{{pieces[place]}}}"
        else:
            pieces[place] = str(scope.value(pieces[place], where))
    text = "".join(pieces)
    if "*" not in text and not captures:
        return NamePattern(text, None, ())
    if len(re.findall(r"\*+", text)) + len(captures) > _MAX_WILDCARDS:
        raise InputError(f"{where}: {text} has more than the limit of {_MAX_WILDCARDS} wildcards")
    try:
        regex = glob_regex(text)
    except ValueError as error:
        raise InputError(f"{where}: in {text}, {error}") from None
    for name in captures:
        regex = regex.replace(re.escape(f"{{{name}}}"), "(0|[1-9][0-9]{0,17})")
    return NamePattern(text, regex, tuple(captures))
