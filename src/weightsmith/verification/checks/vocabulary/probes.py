"""The texts that splitting rules are tried on."""

import random
import string
from collections.abc import Sequence
from functools import cache

_EVERYDAY = (
    "Hello world",
    "In 2024",
    "1234567",
    "0.25%.",
    "it's we'LL",
    "they're I'M",
    "don't I've he'd",
    "camelCase",
    "HTTPServer a_b",
    "if (a[i]->next) {\n        x++;\n}\n\n",
    "two  spaces   and a tail  ",
    "Stop.\n\nGo!\r\n/usr/bin \n\n\tend",
    "caf\u00e9 \u660e\u65e5in \u0441\u043d\u0435\u0433, \ud55c\uae00\u3002",
    "\u0928\u092e\u0938\u094d\u0924\u0947 cafe\u0301",
)
_EVERYDAY_PARTS = (*"aAzZ019   \n\n\t\r.,!?'\"()/-_:", "'s", "'T", "'re", "'ll", "the", "The", "123")
_RARE_PARTS = (
    *string.punctuation,
    *"\u00e9\u00c9\u01c5\u02b0\u0301\u093e\u0436\u0416\u4e2d\u9fa6\u3042\u30ab\ud55c\u0e01\u0633",  # Letters and marks.
    *"\u0663\u00b2\u2167\uff11\u20ac\u2026\u2019\u3002\uff0c\U0001f999",  # Numbers and signs.
    *"\u00a0\u3000\u2028\u0085\u200d\x0b\x01\x7f",  # Spaces and controls.
)
_RUNS = (2, 3, 4, 5, 7, 10, 17, 33, 65, 130, 600, 1100)
_BLOCK = 0x80


@cache
def everyday_texts() -> list[str]:
    return [*_EVERYDAY, *_mixtures(_EVERYDAY_PARTS, 300)]


@cache
def rare_texts() -> list[str]:
    runs = [f"a{character * size}b" for size in _RUNS for character in "7 \n.xX\u4e2d"]
    scripts = [f"a{chr(code) * 2} {chr(code)}1" for code in range(_BLOCK + 0x21, 0xD800, _BLOCK)]
    signs = [f"a{sign}b {sign}{sign}. {sign}1{sign}\n" for sign in _RARE_PARTS]
    return [*signs, *_mixtures((*_EVERYDAY_PARTS, *_RARE_PARTS), 700), *scripts, *runs]


def _mixtures(parts: Sequence[str], count: int) -> list[str]:
    chance = random.Random(0)
    return sorted(("".join(chance.choices(parts, k=chance.randint(2, 16))) for _ in range(count)), key=len)
