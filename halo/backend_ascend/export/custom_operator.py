"""The parts of an aclnn operator project that differ from kernel to kernel."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator

from halo.backend_ascend.export.host_code import indented, refusal
from halo.backend_ascend.export.interface import Interface, is_narrowed
from halo.backend_ascend.host import Plan
from halo.backend_ascend.printing.layout import INDENT, folded
from halo.backend_ascend.printing.scalars import parameter_type
from halo.lang.nodes import Const, Node
from halo.schedule.tiles import Buffer

_TYPES = {"float32": "float", "bfloat16": "bf16"}
# An attribute's type in the definition, and in the context that holds its value.
_ATTRIBUTES = {"Float": "float", "Int": "int64_t", "Bool": "bool"}


def operator_name(stem: str) -> str:
    """In snake case, and such that the vendor's tools get back to it from camel case."""
    words = stem.split("_")
    regular = all(re.fullmatch("[a-z]{2}[a-z0-9]*", word) for word in words)
    return f"{stem if regular else ''.join(words)}_custom"


def operator_fields(interface: Interface) -> dict[str, str]:
    name, name_of = operator_name(interface.stem), interface.name_of
    inputs = [f"tensors[{position}]" for position in range(len(interface.inputs))]
    outputs = [f"tensors[{interface.tensors.index(each)}]" for each in interface.fresh_outputs]
    attributes = [f"t.{name_of(each)}" for each in interface.passed_scalars]
    pointers = [
        *map(name_of, interface.inputs),
        *(_output_name(interface, each) for each in interface.outputs),
    ]
    parameters = [f"GM_ADDR {each}" for each in (*pointers, "workspace", "tiling")]
    return {
        "op_name": name,
        "op_type": _type_name(name),
        "entry_head": "\n".join(folded(f'extern "C" __global__ __aicore__ void {name}(', parameters, ")")),
        "entry_body": indented(_entry_body(interface)),
        "output_positions": ", ".join(str(interface.tensors.index(each)) for each in interface.outputs),
        "output_types": ", ".join(f"ge::DT_{_type(each)}" for each in interface.outputs),
        "fixed_axes": ", ".join(
            hex(sum(isinstance(extent, Const) << axis for axis, extent in enumerate(each.shape)))
            for each in interface.outputs
        ),
        "acl_types": ", ".join(f"ACL_{_type(each)}" for each in interface.tensors),
        "attribute_reads": indented(_attribute_reads(interface)),
        "definition": indented(_definition(interface), 2),
        "call_arguments": ", ".join([*inputs, *attributes, *outputs]),
    }


def prototype(interface: Interface) -> str:
    """The JSON that msopgen makes a project from."""

    def described(buffer: Buffer) -> dict[str, object]:
        kind = "float" if buffer.dtype == "float32" else buffer.dtype
        return {"name": interface.name_of(buffer), "param_type": "required", "format": ["ND"], "type": [kind]}

    operator = {
        "op": _type_name(operator_name(interface.stem)),
        "input_desc": list(map(described, interface.inputs)),
        "output_desc": list(map(described, interface.outputs)),
        "attr": [
            {"name": interface.name_of(each), "param_type": "required", "type": _attribute(each).lower()}
            for each in interface.passed_scalars
        ],
    }
    return json.dumps([operator], indent=4) + "\n"


def _type_name(name: str) -> str:
    return "".join(word.capitalize() for word in name.split("_"))


def _type(buffer: Buffer) -> str:
    return _TYPES.get(buffer.dtype, buffer.dtype).upper()


def _attribute(scalar: Node) -> str:
    return "Bool" if scalar.dtype == "bool" else "Float" if parameter_type(scalar) == "float32" else "Int"


def _attribute_reads(interface: Interface) -> Iterator[str]:
    for position, scalar in enumerate(interface.passed_scalars):
        name = interface.name_of(scalar)
        given = f"*attributes->GetAttrPointer<{_ATTRIBUTES[_attribute(scalar)]}>({position})"
        yield f"t.{name} = {given};"
        if is_narrowed(scalar):
            yield from refusal(f"t.{name} != {given}", f"{name} does not fit {scalar.dtype}")


def _output_name(interface: Interface, output: Buffer) -> str:
    """An output in place is a second parameter of the entry, under a name that no user's can become."""
    return interface.name_of(output) + "_ref_" * (output in interface.inputs)


def _definition(interface: Interface) -> Iterator[str]:
    # An output with the name of an input is that input, changed in place.
    for role, buffers in (("Input", interface.inputs), ("Output", interface.outputs)):
        for each in buffers:
            traits = f"ParamType(REQUIRED).DataType({{ge::DT_{_type(each)}}}).Format({{ge::FORMAT_ND}})"
            traits += ".AutoContiguous()" * (role == "Input")
            yield f'this->{role}("{interface.name_of(each)}").{traits};'
    for scalar in interface.passed_scalars:
        yield f'this->Attr("{interface.name_of(scalar)}").AttrType(REQUIRED).{_attribute(scalar)}();'


def _entry_body(interface: Interface) -> Iterator[str]:
    plans = interface.compiled.plans
    types = [plan.steps[0].entry.task_type if plan.steps else "KERNEL_TYPE_AIV_ONLY" for plan in plans]
    yield f"KERNEL_TASK_TYPE_DEFAULT({types[-1]});"
    yield from ("if (t.blocks[0] == 0) {", f"{INDENT}return;", "}")
    if any(plan.region_bytes for plan in plans):
        yield "GM_ADDR scratch = AscendC::GetUserWorkspace(workspace);"
    for key, plan in enumerate(plans):
        yield f"{'} else ' * bool(key)}if (TILING_KEY_IS({key})) {{"
        if types[key] != types[-1]:
            yield f"{INDENT}KERNEL_TASK_TYPE({key}, {types[key]});"
        yield from _call(interface, plan)
    yield "}"


def _call(interface: Interface, plan: Plan) -> Iterator[str]:
    for step in plan.steps:
        pointers = [
            f"scratch + t.offsets[{plan.region_of[each]}]"
            if each in plan.region_of
            else interface.name_of(each)
            for each in step.buffers
        ]
        scalars = [f"t.{interface.name_of(each)}" for each in step.entry.scalars]
        yield from folded(f"{step.entry.function}(", [*pointers, *scalars], ");", 1)
