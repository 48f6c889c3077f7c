"""Makes a failing case smaller, a step at a time, for as long as it fails for the same cause."""

import ast
import copy
from dataclasses import replace

from tests.fuzz.case import names_in, subject
from tests.fuzz.running import run_case


def shrink(outcome, attempts=60):
    simulate = outcome.cause.startswith(("KernelFault", "MismatchError")) or "check" in outcome.report
    tried = {str(outcome.case)}
    improved = True
    while improved:
        improved = False
        for simplify in (
            _fewer_stages,
            _fewer_directives,
            _fewer_runs,
            _shorter_expressions,
            _smaller_extents,
        ):
            candidates = simplify(outcome.case)
            while (candidate := next(candidates, None)) and len(tried) <= attempts:
                candidate = candidate.pruned()
                if str(candidate) not in tried:
                    tried.add(str(candidate))
                    smaller = run_case(candidate, simulate=simulate)
                    if smaller.cause == outcome.cause:
                        outcome, improved, candidates = smaller, True, simplify(smaller.case)
    return outcome


def _fewer_stages(case):
    funcs = [subject(line) for line in case.algorithm if "halo.Func(" in line]
    for name in funcs:
        if (name,) != case.outputs:
            shape = case.stand_ins[name].replace("halo.Input", "halo.Func")
            lines = [shape if subject(line) == name and "dtype=" in line else line for line in case.algorithm]
            yield replace(case, outputs=(name,), algorithm=tuple(lines))
    for name in reversed(funcs):
        if others := tuple(each for each in case.outputs if each != name):
            lines = [line for line in case.algorithm if subject(line) != name]
            directives = tuple(line for line in case.directives if f"[{name}]" not in line)
            yield replace(
                case, algorithm=(case.stand_ins[name], *lines), outputs=others, directives=directives
            )
    for line in case.algorithm:
        if names_in(line).count(subject(line)) > 1 and "halo.Func(" not in line and subject(line) in funcs:
            yield replace(case, algorithm=tuple(each for each in case.algorithm if each != line))


def _fewer_directives(case):
    yield replace(case, directives=(), replay=False)
    yield replace(case, replay=False)
    for line in reversed(case.directives):
        yield replace(case, directives=tuple(each for each in case.directives if each != line))


def _fewer_runs(case):
    for run in case.runs:
        yield replace(case, runs=(run,), dims=frozenset())
    for run in case.runs:
        yield replace(case, runs=(run,))


def _shorter_expressions(case):
    for position, line in enumerate(case.algorithm):
        if line.startswith(f"{subject(line)}["):
            target, _, value = line.partition(" = ")
            for shorter in _with_one_operation_less(ast.parse(value, mode="eval").body):
                lines = list(case.algorithm)
                lines[position] = f"{target} = {ast.unparse(shorter)}"
                yield replace(case, algorithm=tuple(lines))


def _with_one_operation_less(node):
    places = [
        place
        for place in _operands(node)
        if any(isinstance(each, ast.Subscript) for each in ast.walk(place[2]))
    ]
    yield from (operand for _, _, operand in places)
    for field, position, operand in places:
        for shorter in _with_one_operation_less(operand):
            changed = copy.deepcopy(node)
            if field == "args":
                changed.args[position] = shorter
            else:
                setattr(changed.func if field == "value" else changed, field, shorter)
            yield changed


def _operands(node):
    match node:
        case ast.BinOp():
            return [("left", None, node.left), ("right", None, node.right)]
        case ast.UnaryOp():
            return [("operand", None, node.operand)]
        case ast.Call(func=ast.Attribute(attr="astype")):
            return [("value", None, node.func.value)]
        case ast.Call():
            return [("args", position, each) for position, each in enumerate(node.args)]
    return []


def _smaller_extents(case):
    for name, value in case.runs[0].items():
        for smaller in (3, 17):
            if name.isupper() and smaller < value:
                yield replace(case, runs=tuple(run | {name: min(run[name], smaller)} for run in case.runs))
