"""The commands and their options. Nothing heavy is imported here, so that `--help` is quick."""

from __future__ import annotations

import argparse
from typing import Any, NoReturn

from halo import __version__
from halo.errors import ArgumentError

DEFAULT_CHIP = "910B2"
_OVERVIEW = """\
examples:
  halo build norm.py:y -o norm.cpp
  halo check norm.py:y T=77 eps=1e-6
  halo profile model.onnx --dtype float16 batch=16 --save profile
  halo export norm.py:y norm_op --kind torch
  halo sim add.cpp add_custom x.npy y.npy out:float16:8x2048:z.npy uint32:16384 --blocks 8

exit codes:
  0 done, 1 the kernel is wrong or something is missing, 2 bad input, 3 a fault of halo's own
"""
_TARGET = (
    "FILE.py:NAME, where NAME is a Func, a list of them, a Schedule, a Kernel or a function that returns one;"
    " or a Graph Kernel file (.json, .info); or an ONNX file"
)
_SIM_ARGUMENTS = """\
kernel arguments, in order:
  FILE.npy, FILE.bin        a tensor in global memory; the file is not changed
  inout:FILE:RESULT         likewise, and saved as RESULT afterwards
  out:DTYPE:SHAPE[:RESULT]  a tensor of zeros, such as out:float16:8x2048:z.npy
  DTYPE:NUMBER              a scalar, such as uint32:16384 or float32:0.5
  struct:FILE.bin           the bytes of a struct, by value
  null                      a null pointer
"""


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # No abbreviations: --json is looked for before parsing, and a new option would change their meaning.
        super().__init__(**options, allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter)

    def error(self, message: str) -> NoReturn:
        raise ArgumentError(message[0].upper() + message[1:], f"See {self.prog} --help.")


def parse(words: list[str]) -> argparse.Namespace:
    parser = _Parser(
        prog="halo",
        description="Compile tensor algorithms to Ascend C, and check and time them in a simulator.",
        epilog=_OVERVIEW,
    )
    parser.add_argument("--version", action="version", version=f"halo {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    for add in (_build, _check, _profile, _tune, _export, _sim, _chips, _doctor):
        add(commands)
    if words and words[0] in commands.choices:
        # Only a parser without subcommands lets options stand between the positional arguments.
        return commands.choices[words[0]].parse_intermixed_args(
            words[1:], argparse.Namespace(command=words[0])
        )
    parser.parse_args(words or ["--help"])
    parser.error("a command is needed")


def _command(commands: argparse._SubParsersAction, name: str, purpose: str, epilog: str = "") -> _Parser:
    parser = commands.add_parser(
        name,
        help=purpose,
        description=f"{purpose[0].upper()}{purpose[1:]}.",
        epilog=epilog,
    )
    parser.add_argument("--json", action="store_true", help="print the result, or the error, as JSON")
    return parser


def _compiling(commands: argparse._SubParsersAction, name: str, purpose: str) -> _Parser:
    parser = _command(commands, name, purpose)
    parser.add_argument("target", metavar="TARGET", help=_TARGET)
    _add_chip(parser)
    parser.add_argument("--schedule", metavar="FILE", help="a schedule that tune or Schedule.save stored")
    parser.add_argument(
        "--typical",
        metavar="SIZE=N[,N...]",
        action="append",
        default=[],
        help="sizes to be fast at; repeatable",
    )
    onnx = parser.add_argument_group("for an ONNX file")
    onnx.add_argument("--dtype", choices=("float16", "bfloat16"), help="run a float32 model in this type")
    onnx.add_argument(
        "--fix", metavar="SIZE=N", action="append", default=[], help="fix a symbolic dimension; repeatable"
    )
    return parser


def _add_chip(parser: _Parser) -> None:
    parser.add_argument("--chip", help=f"a name from halo chips, or a chip file (default: {DEFAULT_CHIP})")


def _add_values(parser: _Parser, purpose: str) -> None:
    parser.add_argument(
        "values",
        metavar="NAME=VALUE",
        nargs="*",
        default=[],
        help=f"{purpose}: a number, or a .npy or .bin file",
    )


def _build(commands: argparse._SubParsersAction) -> None:
    parser = _compiling(commands, "build", "print a kernel's Ascend C")
    parser.add_argument("-o", "--output", metavar="FILE", help="write to this file instead")
    parser.add_argument(
        "--show", metavar="WHAT", default="source",
        help="source (default), schedule, loops, explanation, or a pass of the back end such as memory",
    )  # fmt: skip
    _add_force(parser)


def _add_force(parser: _Parser) -> None:
    parser.add_argument("--force", action="store_true", help="overwrite files that exist")


def _check(commands: argparse._SubParsersAction) -> None:
    parser = _compiling(commands, "check", "run a kernel in the simulator and compare it with the reference")
    _add_values(parser, "a size, a parameter or an input (those left out are random)")
    parser.add_argument("--edges", action="store_true", help="also try edge values and sizes")
    parser.add_argument("--seed", type=_natural, default=0, help="of the random inputs")
    parser.add_argument(
        "--standard", action="append", default=[], choices=("relative", "mixed", "cann-bench"),
        help="an accuracy standard to meet as well; repeatable",
    )  # fmt: skip


def _profile(commands: argparse._SubParsersAction) -> None:
    parser = _compiling(commands, "profile", "give a kernel's simulated time and its bottleneck")
    _add_values(parser, "a size, or an input that addresses depend on")
    _add_timing(parser)


def _add_timing(parser: _Parser) -> None:
    parser.add_argument("--warm", action="store_true", help="start with the inputs in L2")
    parser.add_argument("--save", metavar="FOLDER", help="write the full profile there")


def _tune(commands: argparse._SubParsersAction) -> None:
    parser = _compiling(commands, "tune", "search for the schedule with the least simulated time")
    _add_values(parser, "a size to be fast at, or an input that addresses depend on")
    parser.add_argument(
        "--trials", type=_natural, default=200, help="how many schedules to time (default: 200)"
    )
    parser.add_argument("--seed", type=_natural, default=0, help="of the search")
    parser.add_argument("--log", metavar="FILE", help="record the trials there, and resume from it")
    parser.add_argument("-o", "--output", metavar="FILE", help="store the best schedule there")
    _add_force(parser)


def _export(commands: argparse._SubParsersAction) -> None:
    parser = _compiling(commands, "export", "write a project that builds with CANN and without halo")
    parser.add_argument("folder", metavar="FOLDER", help="where to write it")
    _add_values(parser, "an argument for the project's test")
    parser.add_argument(
        "--kind", default="torch", choices=("torch", "direct", "aclnn"), help="default: torch"
    )


def _sim(commands: argparse._SubParsersAction) -> None:
    parser = _command(commands, "sim", "run hand-written Ascend C in the simulator", _SIM_ARGUMENTS)
    parser.add_argument("source", metavar="SOURCE", help="the kernel's file")
    parser.add_argument("entry", metavar="ENTRY", help="the name of its __global__ function")
    parser.add_argument("arguments", metavar="ARGUMENT", nargs="*", default=[], help="see below")
    parser.add_argument("--blocks", type=_natural, default=1, help="how many to launch (default: 1)")
    _add_chip(parser)
    _add_timing(parser)
    parser.add_argument("--time-only", action="store_true", help="compute no values and make no checks")
    parser.add_argument(
        "--no-auto-sync", action="store_true", help="do not assume the vendor compiler's barriers and flags"
    )
    parser.add_argument("--timeout", type=float, metavar="SECONDS", help="stop the kernel after this long")
    parser.add_argument(
        "-D", dest="defines", metavar="NAME[=VALUE]", action="append", default=[], help="a macro"
    )
    parser.add_argument(
        "-I", dest="include", metavar="FOLDER", action="append", default=[], help="of headers"
    )
    parser.add_argument("--tiling-key", type=_natural, default=0, metavar="N", help="what TILING_KEY_IS sees")
    parser.add_argument("--gdb", action="store_true", help="open gdb on the kernel")
    _add_force(parser)


def _chips(commands: argparse._SubParsersAction) -> None:
    _command(commands, "chips", "list the chips")


def _doctor(commands: argparse._SubParsersAction) -> None:
    _command(
        commands, "doctor", "check that this machine has what halo needs, and try CANN if it is installed"
    )


def _natural(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 0 or more")
    return int(text)
