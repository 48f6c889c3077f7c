"""One case of the fuzzer: a program in the public language, kept as text so that it is its own reproducer."""

import re
from dataclasses import dataclass, field, replace

_NAME = re.compile(r"[A-Za-z_]\w*")


@dataclass(frozen=True)
class Case:
    """Each line of `algorithm` starts with the name that it defines or updates.

    `runs` gives the extents and parameters of each launch. Extents not in `dims` are constants.
    `stand_ins` has, for a Func, the line that declares an Input in its place.
    """

    algorithm: tuple[str, ...]
    outputs: tuple[str, ...]
    dims: frozenset[str]
    runs: tuple[dict, ...]
    directives: tuple[str, ...] = ()
    auto: bool = True
    replay: bool = False
    stand_ins: dict = field(default_factory=dict)

    def pruned(self):
        """Without what no output needs."""
        needed = set(self.outputs)
        while True:
            lines = [line for line in self.algorithm if subject(line) in needed]
            found = {name for line in lines for name in names_in(line)}
            if found <= needed:
                break
            needed |= found
        runs = tuple({name: value for name, value in run.items() if name in needed} for run in self.runs)
        return replace(self, algorithm=tuple(lines), runs=runs, dims=self.dims & needed)

    def opening(self):
        extents = [
            f'{name} = halo.dim("{name}")' if name in self.dims else f"{name} = {value}"
            for name, value in self.runs[0].items()
            if name.isupper()
        ]
        return [
            "import halo",
            'i, j, k, m, n = halo.vars("i j k m n")',
            *extents,
            *self.algorithm,
            f"outputs = [{', '.join(self.outputs)}]",
            "s = halo.Schedule(outputs)",
        ]

    def build_line(self):
        return f"kernel = halo.build(outputs, s{'' if self.auto else ', auto=False'})"

    def check_lines(self):
        given = (
            ", ".join(f"{name}={value}" for name, value in run.items() if name in self.dims or name.islower())
            for run in self.runs
        )
        return [f"kernel.check({arguments})" for arguments in dict.fromkeys(given)]

    def replay_lines(self):
        if not self.replay:
            return []
        return [
            "again = halo.Schedule(outputs)",
            'exec(str(kernel.schedule), {"s": again, "halo": halo})',
            f"assert halo.build(outputs, again, auto={self.auto}).source == kernel.source",
        ]

    def __str__(self):
        lines = [
            *self.opening(),
            *self.directives,
            self.build_line(),
            *self.replay_lines(),
            *self.check_lines(),
        ]
        return "\n".join(lines) + "\n"

    __repr__ = __str__


def names_in(line):
    return _NAME.findall(line)


def subject(line):
    return names_in(line)[0]
