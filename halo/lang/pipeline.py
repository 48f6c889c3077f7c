"""A whole algorithm: its outputs, and everything that they depend on."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from halo.errors import AlgorithmError
from halo.lang.func import Func
from halo.lang.nodes import Node, Parameter, Read, Size, Tensor
from halo.lang.scopes import mentioned, mentioned_by, needs_first
from halo.lang.tensors import ConstantTensor


class Assumption(NamedTuple):
    """A condition on sizes, without which `place` in a file would mean something else than was read."""

    condition: Node
    place: str


class Origin(NamedTuple):
    """The file that an output came from. A caller may pass all its `inputs`, whether they are read or not."""

    inputs: Sequence[Tensor]
    assumptions: Sequence[Assumption]


origins: weakref.WeakKeyDictionary[Tensor, Origin] = weakref.WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class Pipeline:
    """`funcs` has producers before their readers; the other tuples are in order of first use.

    `inputs` has every tensor that is not computed, bound constants included. `single` tells that the
    outputs were given as one `Func`, so that one array comes back instead of a tuple.
    """

    outputs: tuple[Tensor, ...]
    funcs: tuple[Tensor, ...]
    inputs: tuple[Tensor, ...]
    parameters: tuple[Parameter, ...]
    sizes: tuple[Size, ...]
    single: bool

    @classmethod
    def of(cls, outputs: Func | Sequence[Func]) -> Pipeline:
        tensors = _checked_outputs(outputs)
        ordered = list(needs_first(tensors, producers))
        funcs = tuple(tensor for tensor in ordered if tensor.definitions)
        inputs = tuple(tensor for tensor in ordered if not tensor.definitions)
        nodes = list(mentioned(root for tensor in (*inputs, *funcs) for root in _expressions(tensor)))
        pipeline = cls(
            outputs=tensors,
            funcs=funcs,
            inputs=inputs,
            parameters=tuple(node for node in nodes if isinstance(node, Parameter)),
            sizes=tuple(node for node in nodes if isinstance(node, Size)),
            single=isinstance(outputs, Func),
        )
        _check_in_place(pipeline, ordered)
        _check_names(pipeline)
        return pipeline

    @property
    def arguments(self) -> dict[str, Tensor | Parameter | Size]:
        """What a caller can pass, by name."""
        return {each.name: each for each in _arguments(self)}

    @property
    def unread(self) -> dict[str, Tensor]:
        """The declared inputs whose elements nothing needs. Sizes can still be read off them."""
        known = self.arguments
        declared = (each for origin in self._origins for each in origin.inputs)
        return {tensor.name: tensor for tensor in declared if tensor.name not in known}

    @property
    def assumptions(self) -> list[Assumption]:
        return list(dict.fromkeys(each for origin in self._origins for each in origin.assumptions))

    @property
    def _origins(self) -> list[Origin]:
        return [origins[func] for func in self.funcs if func in origins]


def producers(tensor: Tensor) -> list[Tensor]:
    """The other tensors that `tensor` reads or starts as, in order of first use."""
    sources = [tensor.inplace] if tensor.inplace else []
    for definition in tensor.definitions:
        sources += [node.source for node in mentioned_by(definition) if isinstance(node, Read)]
    return [source for source in dict.fromkeys(sources) if source is not tensor]


def _expressions(tensor: Tensor) -> list[Node]:
    roots = list(tensor.shape or ())
    roots += [end for end in getattr(tensor, "range", None) or () if isinstance(end, Node)]
    for definition in tensor.definitions:
        roots += [definition.value, *definition.indices, *definition.variables]
    return roots


def _checked_outputs(outputs: Any) -> tuple[Tensor, ...]:
    tensors: list[Tensor] = []
    for func in outputs if isinstance(outputs, Sequence) and not isinstance(outputs, str) else [outputs]:
        if not isinstance(func, Func):
            raise AlgorithmError(
                f"An output must be a Func, not {func!r:.80}", "Define one: y[i] = ..., and pass y."
            )
        tensor = func._tensor
        if not tensor.definitions:
            raise AlgorithmError(f'"{tensor.name}" is never defined', f"Define it: {func._example()} = ...")
        if tensor.shape is None:
            raise AlgorithmError(
                f'"{tensor.name}" is an output, so it needs a shape',
                f'Declare it as Func("{tensor.name}", shape).',
            )
        if tensor in tensors:
            raise AlgorithmError(f'"{tensor.name}" is among the outputs twice')
        tensors.append(tensor)
    if not tensors:
        raise AlgorithmError("There are no outputs", "Pass a Func, or a sequence of them.")
    return tuple(tensors)


def _check_in_place(pipeline: Pipeline, tensors: Sequence[Tensor]) -> None:
    owners: dict[Tensor, Tensor] = {}
    for tensor in tensors:
        if tensor.inplace is None:
            continue
        if tensor not in pipeline.outputs:
            raise AlgorithmError(
                f'"{tensor.name}" overwrites "{tensor.inplace.name}", so it must be among the outputs',
                "List it with them, or leave out inplace.",
            )
        if owners.setdefault(tensor.inplace, tensor) is not tensor:
            raise AlgorithmError(
                f'"{owners[tensor.inplace].name}" and "{tensor.name}" both overwrite "{tensor.inplace.name}"',
                "Write both as updates of one Func.",
            )


def _arguments(pipeline: Pipeline) -> list[Tensor | Parameter | Size]:
    passed = [tensor for tensor in pipeline.inputs if not isinstance(tensor, ConstantTensor)]
    return [*passed, *pipeline.parameters, *pipeline.sizes]


def _check_names(pipeline: Pipeline) -> None:
    seen: dict[str, str] = {}
    for argument in _arguments(pipeline):
        kind = {Parameter: "a Param", Size: "a size"}.get(type(argument), "an Input")
        if isinstance(argument, Tensor) and argument.location:
            kind += f" ({argument.location})"
        if argument.name == "warm":
            raise AlgorithmError(
                'An argument cannot be named "warm"', f"It is an option of profile. Rename {kind}."
            )
        if argument.name in seen:
            raise AlgorithmError(
                f'Two arguments are named "{argument.name}"',
                f"They are {seen[argument.name]} and {kind}. Arguments are passed by name, so rename one.",
            )
        seen[argument.name] = kind
