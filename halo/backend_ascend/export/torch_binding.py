"""The parts of a PyTorch extension that differ from kernel to kernel."""

from __future__ import annotations

import math
from collections.abc import Iterator

from halo.backend_ascend.export.example import Example
from halo.backend_ascend.export.host_code import indented
from halo.backend_ascend.export.interface import Interface, is_narrowed
from halo.backend_ascend.printing.scalars import parameter_type
from halo.errors import UnsupportedError
from halo.lang.arguments import evaluate
from halo.lang.indexing import index
from halo.lang.nodes import Const, Node, Op, Size
from halo.lang.text import describe
from halo.schedule.tiles import Buffer

_SCALAR_TYPES = {
    "bool": "kBool", "int8": "kChar", "uint8": "kByte", "int16": "kShort", "int32": "kInt", "int64": "kLong",
    "float16": "kHalf", "bfloat16": "kBFloat16", "float32": "kFloat",
}  # fmt: skip
_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "floordiv": "//", "mod": "%"}


def torch_fields(interface: Interface, example: Example) -> dict[str, str]:
    return _binding(interface) | _package(interface) | _test(interface, example)


def _kinds(scalar: Node) -> tuple[str, str]:
    """Its type in an operator's schema, and in C++."""
    if isinstance(scalar, Size):
        return "SymInt", "int64_t"
    if scalar.dtype == "bool":
        return "bool", "bool"
    return ("float", "double") if parameter_type(scalar) == "float32" else ("int", "int64_t")


def _binding(interface: Interface) -> dict[str, str]:
    name_of, scalars = interface.name_of, interface.passed_scalars
    schema = [
        f"Tensor{f'(a{n}!)' if each in interface.outputs else ''} {name_of(each)}"
        for n, each in enumerate(interface.inputs)
    ]
    schema += [f"{_kinds(each)[0]} {name_of(each)}" for each in scalars]
    parameters = [f"const at::Tensor& {name_of(each)}" for each in interface.inputs]
    parameters += [f"{_kinds(each)[1]} {name_of(each)}" for each in scalars]
    inputs = [name_of(each) for each in interface.inputs]
    device = f"{inputs[0]}.device()" if inputs else "c10_npu::getCurrentNPUStream().device()"
    call = f"Call({{{', '.join(inputs)}}}, t, {device})"
    result_type, results, statements = _results(call, len(interface.fresh_outputs))
    return {
        "scalar_types": ", ".join(f"at::{_SCALAR_TYPES[each.dtype]}" for each in interface.tensors),
        "schema": f"({', '.join(schema)}) -> {results}",
        "parameters": ", ".join(parameters),
        "result_type": result_type,
        "scalar_writes": indented(line for each in scalars for line in _scalar_write(name_of(each), each)),
        "call": indented(statements),
        # Without a tensor among the arguments there is no device to dispatch on.
        "dispatch_key": "PrivateUse1" if inputs else "CompositeExplicitAutograd",
    }


def _results(call: str, count: int) -> tuple[str, str, list[str]]:
    """The type of `count` outputs in C++ and in the schema, and the statements that return them."""
    if count == 0:
        return "void", "()", [f"{call};"]
    if count == 1:
        return "at::Tensor", "Tensor", [f"return {call}[0];"]
    # Not a list: torch.compile refuses an operator that returns one and also changes an input.
    elements = ", ".join(f"results_[{position}]" for position in range(count))
    return (
        f"std::tuple<{', '.join(['at::Tensor'] * count)}>",
        f"({', '.join(['Tensor'] * count)})",
        [f"const std::vector<at::Tensor> results_ = {call};", f"return {{{elements}}};"],
    )


def _scalar_write(name: str, scalar: Node) -> Iterator[str]:
    yield f"t.{name} = {name};"
    if is_narrowed(scalar):
        yield f'Require(t.{name} == {name} ? "" : "{name} does not fit {scalar.dtype}");'


def _package(interface: Interface) -> dict[str, str]:
    name_of, constants = interface.name_of, interface.constants
    everything = [*interface.inputs, *interface.passed_scalars]
    loads = [
        f'_{name_of(each)} = load(_FOLDER / "{name_of(each)}.bin", {_kind(each, {})}).npu()'
        for each in constants
    ]
    passed = ", ".join("_" * (each in constants) + name_of(each) for each in everything)
    fresh = [name_of(each) for each in interface.fresh_outputs]
    call = f"torch.ops.{interface.stem}_op.run({passed})"
    returned = ", ".join(map(name_of, interface.outputs))
    tensors = [name_of(each) for each in interface.inputs if each not in constants]
    scalars = [name_of(each) for each in interface.passed_scalars]
    # Scalars come in the order in which the formula uses them, so a caller could swap two unawares.
    by_name = len(scalars) > 1
    return {
        "constants": "".join(f"\n{line}" for line in loads) + "\n" if loads else "",
        "all_arguments": ", ".join(map(name_of, everything)),
        "python_arguments": ", ".join([*tensors, *["*"] * by_name, *scalars]),
        "call_example": ", ".join([*tensors, *(each + "=..." * by_name for each in scalars)]),
        "returned": returned,
        "shape_body": indented(_shape_function(interface)),
        "run_body": indented(
            [
                f"{', '.join(fresh)} = {call}" if fresh else call,
                f"return {returned}",
            ]
        ),
    }


def _shape_function(interface: Interface) -> Iterator[str]:
    name_of = interface.name_of
    for size, source in interface.sources.items():
        shift = source.shift_text
        yield f"{name_of(size)} = {name_of(interface.inputs[source.tensor])}.shape[{source.axis}]{shift}"
    device = f"{name_of(interface.inputs[0])}.device" if interface.inputs else '"npu"'
    for each in interface.fresh_outputs:
        shape = ", ".join(_python(index(extent), interface) for extent in each.shape)
        yield f"{name_of(each)} = torch.empty([{shape}], dtype=torch.{each.dtype}, device={device})"
    yield f"return {', '.join(map(name_of, interface.fresh_outputs)) or None}"


def _python(node: Node, interface: Interface, nested: bool = False) -> str:
    """An extent as Python that also works on PyTorch's symbolic integers."""
    if not isinstance(node, Op):
        return str(node.value) if isinstance(node, Const) else interface.name_of(node)
    args = [_python(arg, interface, node.name not in ("min", "max")) for arg in node.args]
    if node.name in ("min", "max"):
        return f"torch.sym_{node.name}({', '.join(args)})"
    if node.name in ("cast", "neg"):
        return "-" * (node.name == "neg") + args[0]
    if node.name not in _OPERATORS:
        raise UnsupportedError(f"The extent {describe(node)} has no form in a PyTorch shape function")
    text = f" {_OPERATORS[node.name]} ".join(args)
    return f"({text})" if nested else text


def _kind(buffer: Buffer, values: dict[Node, int]) -> str:
    return f"torch.{buffer.dtype}, {tuple(evaluate(extent, values) for extent in buffer.shape)}"


def _test(interface: Interface, example: Example) -> dict[str, str]:
    name_of, values = interface.name_of, dict(example.values)

    def listing(entries: Iterator[tuple[object, str]]) -> str:
        lines = "".join(f'    "{name_of(each)}": {text},\n' for each, text in entries)
        return f"{{\n{lines}}}" if lines else "{}"

    def number(value: float) -> str:
        return repr(value) if math.isfinite(value) else f'float("{value}")'

    passed = (each for each in interface.inputs if each not in interface.constants)
    return {
        "test_inputs": listing((each, f"({_kind(each, values)})") for each in passed),
        "test_outputs": listing((each, f"({_kind(each, values)})") for each in interface.outputs),
        "test_scalars": listing((each, number(values[each])) for each in interface.passed_scalars),
    }
