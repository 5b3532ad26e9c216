"""HTML in which a user's text stays text. A page has no script, and nothing to fetch."""

from collections.abc import Iterable
from html import escape
from importlib.resources import files

from weightsmith.support.text import visible

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


def document(verdict: str, subject: str, body: Iterable[str]) -> str:
    style = files("weightsmith.reports").joinpath("page.css").read_text("utf-8")
    parts = [
        '<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        element("title", f"{verdict.upper()}: {subject}"),
        f'<style>\n{style}</style>\n</head>\n<body class="{verdict}">',
        *body,
        "</body>\n</html>\n",
    ]
    return "\n".join(filter(None, parts))


def section(title: str, contents: Iterable[str]) -> list[str]:
    body = list(contents)
    return [element("h2", title), *body] if body else []


def table(rows: Iterable[tuple[str, str]]) -> str:
    cells = (f"<tr>{element('th', name)}{element('td', value)}</tr>" for name, value in rows)
    return f"<table>{''.join(cells)}</table>"


def element(tag: str, content: str) -> str:
    return f"<{tag}>{text(content)}</{tag}>"


def text(content: str) -> str:
    return escape(visible(content))
