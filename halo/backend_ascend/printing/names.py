"""Users' names and words as C++ identifiers and comments, whatever they hold."""

from __future__ import annotations

import json
import re
import unicodedata
from collections.abc import Container, Hashable, Iterable, Iterator
from contextlib import contextmanager

_LONGEST = 48
_RESERVED = frozenset(
    """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char class co_await co_return
    co_yield compl concept const const_cast consteval constexpr constinit continue decltype default delete do
    double dynamic_cast else enum explicit export extern false final float for friend goto if import inline
    int long module mutable namespace new noexcept not not_eq nullptr operator or or_eq override private
    protected public register reinterpret_cast requires restrict return short signed sizeof static
    static_assert static_cast struct switch template this thread_local throw true try typedef typeid typename
    typeof union unsigned using virtual void volatile wchar_t while xor xor_eq

    I alloca assert complex errno i386 imaginary linux main major math_errhandling minor offsetof printf
    sched_priority std stderr stdin stdout sun unix va_arg va_copy va_end va_start

    AscendC aicore block_idx block_num dumpAddr ffts_addr g_coreType half hold overflow_status uint ulong
    ushort
    """.split()  # noqa: SIM905
)
# What the C library and the vendor's headers use for macros and types.
_LIKE_A_MACRO = re.compile(
    r"[A-Z][A-Z0-9_]{2,}$|(PRI|SCN)\w+|SYS_|M_[A-Z0-9]|[LP]_(tmp|ctermid|cuserid)|.*_t$"
    r"|s[ai]_(?!gm$|ub$)|st_[acm]time$|sigev_|d_fileno$|h_(addr|errno)$"
)


class Names:
    """Distinct identifiers within one function, each as near to its `wish` as is safe."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = set(taken)
        self._retired: set[str] = set()  # Free again for a local name, but not for a lasting one.
        self._given: dict[Hashable, str] = {}
        self._scopes: list[list[Hashable]] = [[]]
        self._counts: dict[str, int] = {}

    def of(self, thing: Hashable, wish: str) -> str:
        """The identifier of `thing` in the whole function."""
        if thing not in self._given:
            self._given[thing] = self.fresh(wish)
        return self._given[thing]

    def local(self, thing: Hashable, wish: str) -> str:
        """The identifier of `thing` until the present `scope` ends."""
        if thing not in self._given:
            self._given[thing] = self._distinct(identifier(wish), frozenset())
            self._scopes[-1].append(thing)
        return self._given[thing]

    @contextmanager
    def scope(self) -> Iterator[None]:
        self._scopes.append([])
        yield
        for thing in self._scopes.pop():
            name = self._given.pop(thing)
            self._taken.remove(name)
            self._retired.add(name)
        self._counts.clear()

    def fresh(self, wish: str) -> str:
        return self._distinct(identifier(wish), self._retired)

    def stem(self, wish: str) -> str:
        """A part for longer identifiers, which is why it may be a reserved word."""
        return self._distinct(identifier(wish).rstrip("_"), self._retired)

    def _distinct(self, stem: str, avoided: Container[str]) -> str:
        name = stem
        while name in self._taken or name in avoided:
            self._counts[stem] = self._counts.get(stem, 1) + 1
            name = f"{stem}{'_' if stem[-1].isdigit() else ''}{self._counts[stem]}"
        self._taken.add(name)
        return name


def identifier(wish: str) -> str:
    """In snake case, if `wish` has several words; marks become underscores."""
    first, *others = unicodedata.normalize("NFKD", wish).encode("ascii", "ignore").decode().split() or [""]
    words = "_".join([first[-_LONGEST:], *map(str.lower, others)])[: 2 * _LONGEST]
    name = re.sub(r"[\W_]+", "_", words).strip("_") or "v"
    if name[0].isdigit():
        name = f"v{name}"
    return f"{name}_" if name in _RESERVED or _LIKE_A_MACRO.match(name) else name


def plain_text(text: str) -> str:
    """`text` on one line, so that it cannot end a `//` comment or continue it."""
    shown = "".join(each if each.isprintable() else each.encode("unicode_escape").decode() for each in text)
    shown = shown.replace("??/", "?? /").rstrip()
    return f"{shown}." if shown.endswith("\\") else shown


def quoted(name: str) -> str:
    """`name` as a JSON string that is safe in a comment."""
    return json.dumps(name, ensure_ascii=not name.isprintable())
