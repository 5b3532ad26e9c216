"""What the user has changed on purpose: files, config keys and tensors, by name or by pattern."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from weightsmith.reference.mistakes import Mistake
from weightsmith.support.errors import InputError
from weightsmith.support.globs import compiled, glob_regex
from weightsmith.verification.report import Finding
from weightsmith.verification.verdict import Outcome, Result

_NEVER_MEANT = (Mistake.NAN, Mistake.UNLOADABLE, Mistake.OTHER_WEIGHTS)


@dataclass(frozen=True)
class Waivers:
    patterns: tuple[str, ...] = ()

    @staticmethod
    def of(allow: str | Iterable[str]) -> "Waivers":
        patterns = (allow,) if isinstance(allow, str) else tuple(allow)
        for pattern in patterns:
            if not isinstance(pattern, str) or not pattern.strip("*. "):
                raise InputError(f"--allow: expected the name of a file, a config key or a tensor, found {pattern!r}.")
            try:
                glob_regex(pattern)
            except ValueError as error:
                raise InputError(f"--allow {pattern}: {error}.") from None
        return Waivers(patterns)

    def cover(self, finding: Finding) -> bool:
        return finding.fault not in _NEVER_MEANT and any(_names(pattern, finding) for pattern in self.patterns)

    def applied(self, result: Result) -> Result:
        waived = result.outcome is Outcome.DIFFERS and result.finding and self.cover(result.finding)
        return replace(result, outcome=Outcome.WAIVED) if waived else result

    def idle(self, waived: Iterable[Finding]) -> list[str]:
        """A waiver that nothing needs is misspelt, or would hide the next fault."""
        waived = list(waived)
        return [pattern for pattern in self.patterns if not any(_names(pattern, finding) for finding in waived)]


def _names(pattern: str, finding: Finding) -> bool:
    return any(map(compiled(glob_regex(pattern)).fullmatch, (finding.tensor, *_sections(finding.key))))


def _sections(key: str | None) -> Iterator[str]:
    """`a.b` lies in `a`."""
    while key:
        yield key
        key = key.rpartition(".")[0]
