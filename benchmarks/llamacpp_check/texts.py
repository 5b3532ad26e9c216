"""Texts on which ways of splitting disagree."""

WITH_MARKS = "नमस्ते दुनिया สวัสดี"
TEXTS = [
    "The river runs south, and then it returns.",
    " In 2024, 12 or 1234567 of them cost $3.50 (+7%), or ½ of 10²",
    "it's they're we'LL I'M o'clock 'tis",
    "def f(add):\n\treturn x.sum_name!\n\n    pass.\r\n\r\n}/\n/usr//bin",
    "camelCase HTTPServer iPhone XMLHttpRequest",
    "café naïve Привет мир 我想in東京で働く 한국어 🦙🦙",
    WITH_MARKS,
    "two  spaces   and \n a tail  ",
    "a+b=c <d> ^e~ |f| `g` ...!? --h",
    "",
]
