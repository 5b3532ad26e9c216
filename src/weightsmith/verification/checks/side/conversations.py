"""The conversations that chat templates are tried on."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

Message = dict[str, Any]

_ARGUMENTS = {
    "type": "object",
    "properties": {"port": {"type": "string", "description": "Where to ask."}, "days": {"type": "integer"}},
    "required": ["port"],
}
_TOOLS = [
    {"type": "function", "function": {"name": name, "description": f"Looks up the {name}.", "parameters": _ARGUMENTS}}
    for name in ("tides", "ferries")
]
_CALL = {"id": "call12345", "type": "function", "function": {"name": "tides", "arguments": {"port": "Troms\u00f8"}}}


class Conversation(NamedTuple):
    description: str
    messages: list[Message]
    variables: dict[str, Any]


def _says(role: str, content: Any, **more: Any) -> Message:
    return {"role": role, "content": content, **more}


QUESTION = _says("user", "When is high tide?")
_SYSTEM, _ANSWER = _says("system", "Be brief."), _says("assistant", "At six.")
_TURNS = [QUESTION, _ANSWER, _says("user", "And low tide?")]


def conversations(names: Iterable[str], texts: Iterable[str]) -> Iterator[Conversation]:
    """The usual shapes, then some that set each name and hold each text that the templates mention."""
    for description, messages, variables in (*_usual(), *_aimed(names, texts)):
        yield Conversation(description, messages, {"add_generation_prompt": False} | variables)
        prompted = {"add_generation_prompt": True} | variables
        yield Conversation(f"{description}, with a generation prompt", messages, prompted)


def _usual() -> Iterator[Conversation]:
    yield Conversation("one question", [QUESTION], {})
    yield Conversation("a system message", [_SYSTEM, QUESTION], {})
    yield Conversation("several turns", _TURNS, {})
    yield Conversation("a finished chat", [_SYSTEM, *_TURNS, _ANSWER], {})
    yield Conversation("a long chat", [*[QUESTION, _ANSWER] * 70, _says("user", "Why? " * 4000)], {})
    yield Conversation("untidy text", [_says(m["role"], ' \n<a> & "\u00c9"\r\n\n') for m in (_SYSTEM, *_TURNS)], {})
    yield Conversation("empty messages", [_says("user", ""), _says("assistant", "")], {})
    yield Conversation("a late system message", [QUESTION, _ANSWER, _SYSTEM, QUESTION], {})
    yield Conversation("two questions in a row", [QUESTION, QUESTION], {})
    thought = _says("assistant", "<think>\nHm.\n</think>\n\nAt six."), _ANSWER | {"reasoning_content": "Hm."}
    yield from (Conversation("reasoning", [QUESTION, each, QUESTION, each], {}) for each in thought)
    for kind in ("text", "image", "video", "audio"):
        parts = [{"type": kind, kind: "x"}, {"type": "text", "text": "What is it?"}]
        yield Conversation(f"{kind} in parts", [_says("user", parts)], {})
    yield Conversation("documents", [QUESTION], {"documents": [{"title": "Tides", "text": "High at six."}]})
    result = _says("tool", '{"high": 6}', name="tides", tool_call_id=_CALL["id"])
    for opening in ([QUESTION], [_SYSTEM, QUESTION]):
        yield Conversation("tools", opening, {"tools": _TOOLS})
        for count in (1, 2):
            calls = [_says("assistant", "", tool_calls=[_CALL] * count), *[result] * count]
            yield Conversation("a tool call", [*opening, *calls, _ANSWER, QUESTION], {"tools": _TOOLS})
    as_text = _CALL | {"function": {"name": "tides", "arguments": '{"port": "Bergen"}'}}
    nested = _CALL | {"function": {"name": "tides", "arguments": {"days": [1, 2.5], "at": {"dawn": True, "x": None}}}}
    for description, content, call in (
        ("a tool call with text", "Let me look.", _CALL),
        ("a tool call with no content", None, _CALL),
        ("arguments given as JSON text", "", as_text),
        ("nested arguments", "", nested),
    ):
        asking = _says("assistant", content, tool_calls=[call])
        yield Conversation(description, [QUESTION, asking, result], {"tools": _TOOLS})


def _aimed(names: Iterable[str], texts: Iterable[str]) -> Iterator[Conversation]:
    for name in names:
        for value in (True, False):
            yield Conversation(f"{name}={value}", _TURNS, {name: value})
    for text in texts:
        yield Conversation(f"the text {text!r}", [_says(role, text) for role in ("user", "assistant", "user")], {})
        yield Conversation(f"the role {text!r}", [QUESTION, _ANSWER, _says(text, "Six.")], {})
