"""Reads the commands out of a page."""

import re
from dataclasses import dataclass
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [page.relative_to(ROOT).as_posix() for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")))]
_COMMAND = re.compile(r"^\s*(\$ )?(weightsmith|make|pip|python3?|vllm|hf) [-\w./]", re.M)


@dataclass(frozen=True)
class Block:
    language: str
    text: str

    @property
    def commands(self):
        lines = (line.strip() for line in self.text.replace("\\\n", "").splitlines())
        return [line for line in lines if line and not line.startswith("#")] if self.language == "sh" else []

    @property
    def hides_commands(self):
        is_shell = self.language in ("bash", "shell", "console", "zsh")
        return is_shell or (self.language == "" and bool(_COMMAND.search(self.text)))


def blocks_in(markdown):
    """Fenced or indented, at any depth."""
    tokens = MarkdownIt("commonmark").parse(markdown)
    return [Block(token.info.strip(), token.content) for token in tokens if token.type in ("fence", "code_block")]


def blocks_of(page):
    return blocks_in((ROOT / page).read_text("utf-8"))


def texts_of(page, language):
    return [block.text for block in blocks_of(page) if block.language == language]
