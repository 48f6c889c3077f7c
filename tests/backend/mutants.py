"""Takes one flag pair or barrier at a time out of a kernel's text, and asks the simulator if it is missed."""

import dataclasses
import re
from typing import NamedTuple

import numpy as np

from halo.sim import KernelFault
from halo.sim.driver import check_launches

_SYNC = re.compile(r"\s*AscendC::(?:(?:Set|Wait)Flag(<.*)|PipeBarrier<.*)")
_FUNCTION = re.compile(r"\b(run_\w+|\w+_side_of_\w+|\w+_kernel)\(")
_SYMPTOMS = ("race", "flag", "deadlock", "state", "uninitialized")


class Survivor(NamedTuple):
    lines: tuple[int, ...]
    text: str
    is_reached: bool

    def __repr__(self):
        return f"line {self.lines[0] + 1}: {self.text}" + " (not reached)" * (not self.is_reached)


def one_core_chip(folder):
    """A chip on which every loop goes round several times at small sizes."""
    path = folder / "one_core.toml"
    path.write_text('version = 1\nextends = "910B2"\ncube_cores = 1\nvector_cores = 2\n')
    return path


def removable(source):
    """The line numbers of each barrier, and of each set with the wait of that id in the same block."""
    groups, blocks = [], [{}]
    for number, line in enumerate(source.splitlines()):
        code = line.partition("//")[0].strip()
        if code.startswith("}"):
            blocks.pop()
        if code.endswith("{"):
            blocks.append({})
        if match := _SYNC.fullmatch(line):
            if not match[1]:
                groups.append((number,))
            elif match[1] in blocks[-1]:
                groups.append((blocks[-1].pop(match[1]), number))
            else:
                blocks[-1][match[1]] = number
    return groups


def survivors(source, runs, chip="910B2", groups=None, until_caught=False):
    """The removals that no run notices. `runs` are functions that each give a list of launches.

    All mutants are in one source, chosen by an argument, so that it is compiled once. Mutant n leaves out
    its lines, and mutant -2 - n traps there, which tells whether the runs reach them at all.
    """
    groups, lines = groups or removable(source), source.splitlines()
    mutated = list(lines)
    for mutant, group in enumerate(groups):
        for number in group:
            trap = f"if (mutant == {-2 - mutant}) AscendC::Trap();"
            mutated[number] = f"{trap} if (mutant != {mutant}) {{ {lines[number]} }}"
    for number, line in enumerate(mutated):
        if not line.lstrip().startswith("//"):
            mutated[number] = _FUNCTION.sub(rf"\1({'int64_t ' * (' void ' in line)}mutant, ", line)
    text = "\n".join(mutated)

    def passes(launches, mutant, *expected):
        chosen = [dataclasses.replace(each, args=[np.int64(mutant), *each.args]) for each in launches]
        try:
            check_launches(text, chosen, chip=chip)
        except KernelFault as fault:
            assert fault.kind in expected, fault
            return False
        return True

    left, reached = range(len(groups)), set()
    for make in runs:
        launches = make()
        assert passes(launches, -1)
        left = [each for each in left if passes(launches, each, *_SYMPTOMS)]
        reached |= {each for each in left if each not in reached and not passes(launches, -2 - each, "crash")}
        if not left and until_caught:
            break
    return [Survivor(groups[each], lines[groups[each][0]].strip(), each in reached) for each in left]
