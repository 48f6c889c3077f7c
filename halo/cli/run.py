"""Runs one command, and turns whatever goes wrong into a message and an exit code."""

from __future__ import annotations

import argparse
import contextlib
import importlib
import json
import os
import sys
import traceback
import warnings
from collections.abc import Sequence

from halo.cli.outcome import BAD_INPUT, DONE, FAILED, INTERNAL_FAULT, INTERRUPTED, Outcome
from halo.cli.parser import parse
from halo.errors import HaloError, InternalError, MismatchError, PerformanceWarning

_MODULES = {"sim": "simulate", "chips": "machine", "doctor": "machine"}


def main(words: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if words is None else words)
    as_json = "--json" in words
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", PerformanceWarning)
        outcome, failed = _outcome(words)
    notes = [f"{each.category.__name__}: {each.message}" for each in caught]
    try:
        if as_json and (outcome.data or outcome.text):
            print(json.dumps({"ok": outcome.code == DONE, **outcome.data, "warnings": notes}, indent=2))
        else:
            sys.stderr.writelines(f"{note}\n" for note in notes)
            if outcome.text:
                print(outcome.text.rstrip("\n"), file=sys.stderr if failed else sys.stdout)
        sys.stdout.flush()
    except (OSError, UnicodeError) as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes again as it exits.
        if not isinstance(error, BrokenPipeError):  # Else the reader, such as head, has seen enough.
            print(f"The result cannot be printed: {error}", file=sys.stderr)
            return BAD_INPUT
    return outcome.code


def _outcome(words: list[str]) -> tuple[Outcome, bool]:
    """The command's outcome, and whether it is an error."""
    try:
        return _run(parse(words)), False
    except SystemExit as stop:  # After --help or --version.
        return Outcome("", code=int(stop.code or 0)), False
    except KeyboardInterrupt:
        return _failure("Interrupted", "Nothing more was done.", INTERRUPTED), True
    except HaloError as error:
        return _refusal(error), True
    except OSError as error:
        return _failure(type(error).__name__, str(error), BAD_INPUT), True
    except MemoryError:
        return _failure("MemoryError", "This machine has too little memory for these sizes.", BAD_INPUT), True
    except Exception:
        report = f"This is a fault of halo's own. Please report it.\n{traceback.format_exc()}"
        return _failure("InternalError", report, INTERNAL_FAULT), True


def _run(options: argparse.Namespace) -> Outcome:
    module = importlib.import_module(f"halo.cli.{_MODULES.get(options.command, 'kernels')}")
    # What the user's own file prints must not end up in the source or the JSON.
    with (
        contextlib.nullcontext()
        if options.command == "sim" and not options.json
        else contextlib.redirect_stdout(sys.stderr)
    ):
        return getattr(module, options.command)(options)


def _refusal(error: HaloError) -> Outcome:
    fault = hasattr(error, "kind") and hasattr(error, "line")
    code = FAILED if fault or isinstance(error, MismatchError) else BAD_INPUT
    message = str(error)
    if error.location and not _is_the_users(error.location.file):
        message = message.replace(f" ({error.location})", "", 1)
    outcome = _failure(
        type(error).__name__, message, INTERNAL_FAULT if isinstance(error, InternalError) else code
    )
    if fault:
        outcome.data["error"].update(kind=error.kind, line=error.line)  # type: ignore[attr-defined]
    return outcome


def _is_the_users(file: str) -> bool:
    """An error outside the user's program is placed in argparse, or at whatever called `main`."""
    callers = {frame.filename for frame in traceback.extract_stack()}
    return file not in {*callers, argparse.__file__} and not file.startswith("<")


def _failure(kind: str, message: str, code: int) -> Outcome:
    return Outcome(f"{kind}: {message}", {"error": {"type": kind, "message": message}}, code)
