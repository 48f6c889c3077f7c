"""Turns the host compiler's errors into a `KernelFault` at the user's line."""

from __future__ import annotations

import re

from halo.errors import Location
from halo.sim.faults import KernelFault, fault_at, is_library_file
from halo.sim.source import Source

_DIAGNOSTIC = re.compile(r"^(.+?):(\d+):(?:\d+:)? +(?:(fatal error|error|warning|note): )?(.*)", re.MULTILINE)
_UNKNOWN_NAME = re.compile(
    r"'(?:\w+::)*(\w+)' (?:was not declared|is not a member|has not been declared|does not name|in namespace)"
    r"|no arguments to '(\w+)'|no (?:member|template|type) named '(\w+)'"
    r"|(?:undeclared identifier|unknown type name) '(\w+)'"
)
# Calls and types of the vendor's that the simulator does not model: its library, and rare instructions.
_NOT_MODELLED = frozenset(
    """
    Acos Acosh Asin Asinh Atan Atanh ClampMax ClampMin Cos Cosh CumSum Digamma Erf Erfc Floor Fmod Frac Lgamma
    Log Log2 Log10 Power Round Sign Sin Sinh Tan Tanh Trunc Xor Gelu FasterGelu FasterGeluV2 GeGLU ReGlu
    SwiGLU Sigmoid Silu Swish SoftMax SimpleSoftMax SoftmaxFlash SoftmaxFlashV2 SoftmaxGrad LogSoftMax
    SoftMaxTiling LayerNorm LayerNormGrad RmsNorm BatchNorm DeepNorm GroupNorm Normalize WelfordUpdate
    WelfordFinalize AscendQuant AscendDequant AscendAntiQuant Broadcast BroadCast Pad UnPad Mean Sum
    ReduceMean ReduceAny ReduceAll ReduceProd ReduceXorSum Pattern TopK ArithProgression Arange
    SelectWithBytesMask DropOut ConfusionTranspose Matmul MatmulType MatmulImpl matmul TCubeTiling tiling
    REGIST_MATMUL_OBJ Hccl Conv2D Conv3D Gemm BilinearInterpolation LoadDataUnzip LoadImageToLocal
    SetAippFunctions LoadData3DParamsV1 TensorTrait TSCM CubeResGroupHandle SetStoreAtomicConfig
    GetStoreAtomicConfig GetProgramCounter GetArchVersion SetCtrlSpr GetCtrlSpr ResetCtrlSpr SetSaturationFlag
    CheckLocalMemoryIA FixpipeParams Async GetHcclContext SetHcclContext DeqScale
    AdjustSoftMaxRes LayerNormGradBeta SoftmaxFlashV3 SoftmaxGradFront TransData Quantize Dequantize
    AntiQuantize Clamp Fma Hypot IsFinite IsInf IsNan Rint SinCos PhiloxRandom NumericLimits GetUBSizeInBytes
    Nop Layout Shape Stride Coord MakeLayout MakeShape MakeStride MakeCoord MakeTensorTrait AscendCUtils tuple
    LoadUnzipIndex LoadImageToLocalParams AippInputFormat CreateCubeResGroup KfcWorkspace AtomicDtype
    CheckLocalMemoryIAParam SetSysWorkSpacePtr TRACE_START TRACE_STOP TILING_KEY_LIST REGISTER_NONE_TILING
    GET_TILING_DATA_PTR_WITH_STRUCT COPY_TILING_WITH_STRUCT COPY_TILING_WITH_ARRAY
    """.split()  # noqa: SIM905
)
# The compiler's own functions, which the basic API wraps.
_INTRINSIC = re.compile(
    r"v(add|sub|mul|div|max|min|exp|ln|abs|rec|sqrt|rsqrt|relu|axpy|mla|and|or|not|sh[lr]|sel|brcb|gather|copy)s?"
    r"|vcg?(add|max|min)|v(conv|cmpvs?)_\w+|vector_dup|(copy|load|img2colv2)_\w*(gm|ubuf|cbuf)\w*|mad|dcci"
    r"|set_(mask_(norm|count)|vector_mask|atomic_\w+|ffts_base_addr)|ffts_cross_core_sync|wait_flag_dev"
)
_NOT_ON_A2 = frozenset(
    "Scatter Subs Divs Neg Ands Ors MrgSort4 RpSort16 ProposalConcat ProposalExtract BroadCastVecToMM".split()  # noqa: SIM905
)
_ADVICE = (
    (
        r"deleted.*operator|operator.*deleted",
        "The scalar unit has no half arithmetic: cast to float and back.",
    ),
    (r"narrow", "Braces refuse a wider variable: give it the field's type with static_cast."),
    (
        r"halo_tiling_struct",
        "Name the struct first, with REGISTER_TILING_DEFAULT, or use GET_TILING_DATA_WITH_STRUCT.",
    ),
    (r"'DTYPE_\w+'", 'An operator project defines that macro. Give it here: defines={"DTYPE_X": "half"}.'),
    (
        r"(conver|cast).*bfloat16_t|bfloat16_t.*(conver|cast)",
        "Use ToFloat and ToBfloat16 for scalars of bfloat16_t.",
    ),
    (r"'(min|max)'", "Write your own, or use AscendC::Std::min and AscendC::Std::max."),
    (r"No such file|file not found", "Give the source as a pathlib.Path, or name the folder in `include`."),
)


def compile_fault(source: Source, errors: str) -> KernelFault:
    """The fault for the first error in the compiler's output."""
    lines = list(_DIAGNOSTIC.finditer(errors))
    first = next((index for index, line in enumerate(lines) if line[3] and "error" in line[3]), None)
    if first is None:
        return KernelFault("compile", "The kernel does not compile", errors.strip()[-2000:])
    message = re.sub(r"halo::Site|, halo::Site| \[-[Wf][^\]]*\]$", "", lines[first][4])
    # An error inside a template is the fault of the call, which gcc names before it and clang after it.
    context = [line for line in reversed(lines[:first]) if not line[3]][::-1]
    blamed = next(
        (line for line in [lines[first], *context, *lines[first:]] if not is_library_file(line[1])), None
    )
    place = Location(blamed[1], int(blamed[2])) if blamed else None

    unknown = _UNKNOWN_NAME.search(message)
    name = next(filter(None, unknown.groups())) if unknown else ""
    if name in _NOT_ON_A2:
        return fault_at(source, "compile", f"Atlas A2 has no {name}", place)
    if _INTRINSIC.fullmatch(name):
        message = f"The simulator does not model the intrinsic {name}\nUse the Ascend C call that wraps it."
        return fault_at(source, "unsupported", message, place)
    if library := re.match(r"'?((lib|adv_api)/[\w/]+\.h)", message):
        name = library[1]
    if name in _NOT_MODELLED or library:
        advice = "It has the basic API of Atlas A2, and not the library built on it."
        return fault_at(source, "unsupported", f"The simulator does not model {name}\n{advice}", place)
    advice = next((advice for pattern, advice in _ADVICE if re.search(pattern, message)), "")
    if not any("kernel_operator" in text for text in source.files.values()):
        advice = 'A kernel starts with #include "kernel_operator.h".'
    return fault_at(source, "compile", f"The kernel does not compile\n{message}\n{advice}", place)
