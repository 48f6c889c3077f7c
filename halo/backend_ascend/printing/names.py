"""Users' names and words as C++ identifiers and comments, whatever they hold."""

from __future__ import annotations

import json
import re
import unicodedata
from collections.abc import Hashable, Iterable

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

    AscendC aicore block_idx block_num g_coreType half uint ulong ushort
    """.split()  # noqa: SIM905
)
# What the C library and the vendor's headers use for macros and types.
_LIKE_A_MACRO = re.compile(r"[A-Z]{3}|[A-Z]{1,2}[0-9]*_|[A-Z][A-Z0-9]{3,}$|(s[aiit]|sigev|d|h)_|.*_t$")


class Names:
    """Distinct identifiers within one function."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = set(taken)
        self._given: dict[Hashable, str] = {}
        self._counts: dict[str, int] = {}

    def of(self, thing: Hashable, wish: str) -> str:
        """The identifier of `thing`: as near to `wish` as is safe, the first time that it is asked for."""
        if thing not in self._given:
            self._given[thing] = self.fresh(wish)
        return self._given[thing]

    def fresh(self, wish: str) -> str:
        return self._distinct(identifier(wish))

    def stem(self, wish: str) -> str:
        """A part for longer identifiers, which is why it may be a reserved word."""
        return self._distinct(identifier(wish.replace(" ", "_")).rstrip("_"))

    def _distinct(self, stem: str) -> str:
        name = stem
        while name in self._taken:
            self._counts[stem] = self._counts.get(stem, 1) + 1
            name = f"{stem}{'_' if stem[-1].isdigit() else ''}{self._counts[stem]}"
        self._taken.add(name)
        return name


def identifier(wish: str) -> str:
    """Words that `wish` separates with spaces are joined in camel case; other marks become underscores."""
    plain = unicodedata.normalize("NFKD", wish).encode("ascii", "ignore").decode()
    words = [word for each in plain.split() if (word := re.sub(r"[\W_]+", "_", each).strip("_"))] or ["v"]
    words[0] = words[0][-_LONGEST:].lstrip("_")
    name = "".join([words[0], *(word[0].upper() + word[1:] for word in words[1:])])[: 2 * _LONGEST].rstrip(
        "_"
    )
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
