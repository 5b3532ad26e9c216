"""A pickle machine that imports nothing and calls nothing. Time and memory grow with the pickle's length alone.

Python's own reader can be told which classes to use, but it still allocates whatever a length or a memo index
declares, and hashes tuples of any depth.
"""

import struct
from collections.abc import Callable, Mapping
from typing import Any

from weightsmith.checkpoint.containers.records import OddKey, Record, brief
from weightsmith.checkpoint.limits import MAX_NAME_LENGTH

_LONGEST_INTEGER = 1024  # In bytes. Printing a longer one takes quadratic time.
_FIXED = {ord(code): struct.Struct(form) for code, form in {"J": "<i", "M": "<H", "G": ">d"}.items()}
_CONSTANTS = {ord("N"): None, 0x88: True, 0x89: False, ord(")"): ()}
_TEXT_WIDTHS = {0x8C: 1, ord("X"): 4, 0x8D: 8, ord("U"): 1, ord("T"): 4}
_BYTES_WIDTHS = {ord("C"): 1, ord("B"): 4, 0x8E: 8, 0x96: 8}
_INTEGER_WIDTHS = {0x8A: 1, 0x8B: 4}
_WIDTHS = _TEXT_WIDTHS | _BYTES_WIDTHS | _INTEGER_WIDTHS
_MEMO_CODES = frozenset(b"jqr")
_long_index = struct.Struct("<I").unpack_from


Builders = Mapping[tuple[str, str], Callable[[tuple[Any, ...]], Any]]
"""What stands for a call, by module and name. Each takes constant time, and gives None to leave a record."""


class Machine:
    """Raises ValueError, TypeError, LookupError or struct.error for a damaged pickle, and EOFError for a cut one."""

    def __init__(self, data: bytes, builders: Builders, persistent: Callable[[Any], Any]) -> None:
        self.data, self.builders, self.persistent = data, builders, persistent
        self.position = 0
        self.named: dict[tuple[str, str], None] = {}
        self._copies_left = len(data)

    def load(self) -> Any:  # noqa: C901  A call for each instruction would double the time.
        """The next pickle. The commonest instructions come first."""
        data, at, end = self.data, self.position, len(self.data)
        stack: list[Any] = []
        below: list[list[Any]] = []  # The stacks under each mark.
        memo: list[Any] = []
        while at < end - 1:
            code = data[at]
            at += 1
            if code == 0x68:  # BINGET
                stack.append(memo[data[at]])
                at += 1
            elif code == 0x94:  # MEMOIZE
                memo.append(stack[-1])
            elif code in _MEMO_CODES:  # LONG_BINGET, BINPUT, LONG_BINPUT
                if code == 0x71:
                    index, at = data[at], at + 1
                elif (at := at + 4) <= end:
                    index = _long_index(data, at - 4)[0]
                else:
                    break
                if code == 0x6A:
                    stack.append(memo[index])
                elif index == len(memo):
                    memo.append(stack[-1])
                elif index < len(memo):
                    memo[index] = stack[-1]
                elif index == len(memo) + 1:  # Python 2 counts from 1.
                    memo += [stack[-1]] * 2
                else:
                    raise ValueError(f"memo index {index} is out of order")
            elif code == 0x4B:  # BININT1
                stack.append(data[at])
                at += 1
            elif code == 0x28:  # MARK
                below.append(stack)
                stack = []
            elif code in _CONSTANTS:
                stack.append(_CONSTANTS[code])
            elif 0x85 <= code <= 0x87:  # TUPLE1 to TUPLE3
                if len(stack) < code - 0x84:
                    raise ValueError("a tuple lacks its items")
                stack[0x84 - code :] = [tuple(stack[0x84 - code :])]
            elif code == 0x74:  # TUPLE
                items, stack = stack, below.pop()
                stack.append(tuple(items))
            elif code == 0x52 or code == 0x81:  # REDUCE, NEWOBJ
                args = stack.pop()
                stack[-1] = self._call(stack[-1], args)
            elif code in _WIDTHS:
                start = at + _WIDTHS[code]
                at = start + int.from_bytes(data[at:start], "little")
                if at > end:
                    break
                stack.append(_counted(code, data[start:at]))
            elif code in _FIXED:
                if (at := at + _FIXED[code].size) > end:
                    break
                stack += _FIXED[code].unpack_from(data, at - _FIXED[code].size)
            elif code == 0x7D or code == 0x5D:  # EMPTY_DICT, EMPTY_LIST
                stack.append({} if code == 0x7D else [])
            elif code in b"ue\x90\x91":  # SETITEMS, APPENDS, ADDITEMS, FROZENSET
                items, stack = stack, below.pop()
                if code == 0x91:
                    stack.append(Record("builtins", "frozenset", ()))
                (_assign if code == 0x75 else _append)(stack[-1], items)
            elif code == 0x2E:  # STOP
                self.position = at
                return stack.pop()
            else:
                self.position = at
                stack = self._rare(code, stack, below)
                at = self.position
        if data[at : at + 1] != b".":
            raise EOFError("the pickle ends early")
        self.position = at + 1
        return stack.pop()

    def _rare(self, code: int, stack: list[Any], below: list[list[Any]]) -> list[Any]:  # noqa: C901
        match bytes([code]):
            case b"b":  # BUILD. A state dict's own attributes, such as `_metadata`, are dropped.
                state = stack.pop()
                if type(stack[-1]) is Record:
                    stack[-1].state = state
            case b"Q":
                stack[-1] = self.persistent(stack[-1])
            case b"s":
                value, key = stack.pop(), stack.pop()
                _assign(stack[-1], [key, value])
            case b"a":
                item = stack.pop()
                _append(stack[-1], [item])
            case b"c":
                stack.append(self._global(self._line(), self._line()))
            case b"\x93":
                name, module = stack.pop(), stack.pop()
                stack.append(self._global(module, name))
            case b"\x8f":
                stack.append(Record("builtins", "set", ()))
            case b"\x92":  # NEWOBJ_EX
                keywords, args = stack.pop(), stack.pop()
                stack[-1] = self._call(stack[-1], (args, keywords))
            case b"\x80" | b"\x95":  # PROTO, FRAME
                self.position += 1 if code == 0x80 else 8
            case b"0" if stack:
                stack.pop()
            case b"0" | b"1":
                return below.pop()
            case b"2":
                stack.append(stack[-1])
            case b"I" | b"L":  # Protocol 1 spells booleans and long integers as text.
                line = self._line()
                stack.append({"00": False, "01": True}.get(line, int(line.removesuffix("L"))))
            case other:
                raise ValueError(f"{other!r} at byte {self.position - 1} is no instruction of a binary pickle")
        return stack

    def _line(self) -> str:
        start = self.position
        stop = self.data.find(b"\n", start, start + MAX_NAME_LENGTH)
        if stop < 0:
            raise (EOFError if start + MAX_NAME_LENGTH > len(self.data) else ValueError)("a name does not end")
        self.position = stop + 1
        return self.data[start:stop].decode()

    def _global(self, module: Any, name: Any) -> Record:
        if type(module) is not str or type(name) is not str or len(module) + len(name) > MAX_NAME_LENGTH:
            raise TypeError(f"a class is named {brief(module)}.{brief(name)}")
        module = "builtins" if module == "__builtin__" else module
        self.named[module, name] = None
        return Record(module, name)

    def _call(self, function: Any, args: Any) -> Any:
        if type(function) is not Record or type(args) is not tuple:
            raise TypeError(f"{brief(function)} is called with {brief(args)}")
        key = function.module, function.name
        if key == ("collections", "OrderedDict"):
            return self._ordered(args[0]) if args else {}
        built = self.builders[key](args) if key in self.builders else None
        return Record(*key, args) if built is None else built

    def _ordered(self, pairs: Any) -> dict[Any, Any]:
        """As Python 2 wrote it. The pairs may be shared, so the copies are counted."""
        self._copies_left -= len(pairs)
        if self._copies_left < 0:
            raise ValueError("it copies more items than it holds")
        return {_hashable(key): value for key, value in pairs}


def _counted(code: int, raw: bytes) -> Any:
    if code in _TEXT_WIDTHS:
        return raw.decode("utf-8", "replace" if code in b"UT" else "surrogatepass")  # Python 2's may be bytes.
    if code in _BYTES_WIDTHS:
        return raw
    if len(raw) > _LONGEST_INTEGER:
        raise ValueError(f"an integer has {len(raw)} bytes")
    return int.from_bytes(raw, "little", signed=True)


def _hashable(key: Any) -> Any:
    kind = type(key)
    if kind is str:
        return key if len(key) <= MAX_NAME_LENGTH else OddKey(key)
    return key if kind is Record or kind is bool or key is None or (kind is int and abs(key) < 1 << 60) else OddKey(key)


def _assign(target: Any, flat: list[Any]) -> None:
    if type(target) is Record:
        target.entries = target.entries or {}
        target = target.entries
    if type(target) is not dict:
        raise TypeError(f"an entry is set in {brief(target)}")
    target.update(zip(map(_hashable, flat[::2]), flat[1::2], strict=True))


def _append(target: Any, items: list[Any]) -> None:
    if type(target) is Record:
        target.items = target.items or []
        target = target.items
    if type(target) is not list:
        raise TypeError(f"an item is added to {brief(target)}")
    target += items
