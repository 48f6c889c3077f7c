from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from halo.lang.nodes import Const, Node, Op, walk

from .primitives import Lanes, Primitive, Scalar


def legalize(
    values: Sequence[Node],
    is_uniform: Callable[[Node], bool],
    ranges: Mapping[Node, tuple[int, int]] | None = None,
) -> tuple[Node, ...]:
    """The `Primitive` or `Lanes` that holds each of `values` in its storage type."""
    done: dict[Node, Node] = {}

    def lanes(node: Node) -> Node:
        return Primitive("Duplicate", (node,), node.dtype) if isinstance(node, Scalar) else node

    for node in walk(values, lambda node: isinstance(node, Op)):
        if not isinstance(node, Op):
            done[node] = Scalar(node) if isinstance(node, Const) or is_uniform(node) else Lanes(node)
            continue
        args = [done[arg] for arg in node.args]
        name = {"log": "Ln"}.get(node.name, node.name.capitalize())
        if name in ("Add", "Mul", "Min", "Max") and any(isinstance(arg, Scalar) for arg in args):
            args.sort(key=lambda arg: isinstance(arg, Scalar))
            done[node] = Primitive(name + "s", (lanes(args[0]), args[1]), node.dtype)
        else:
            mode = "" if name != "Cast" else "CAST_NONE" if node.dtype == "float32" else "CAST_RINT"
            done[node] = Primitive(name, map(lanes, args), node.dtype, mode)
    return tuple(lanes(done[value]) for value in values)


def cycles_per_element(values: Sequence[Node]) -> float:
    return sum(isinstance(node, Primitive) for node in walk(legalize(values, lambda _: False))) / 64
