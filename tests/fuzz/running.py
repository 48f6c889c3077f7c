"""Runs a case and says what came of it."""

import re
import traceback
import warnings
from dataclasses import dataclass, replace
from pathlib import Path

import halo
from halo.sim.engine import find_engine
from tests.fuzz.case import Case
from tests.fuzz.time_limit import TooSlow, cpu_limit

_PACKAGE = Path(halo.__file__).parent
# A case normally takes a fraction of one, but its schedule may compute a whole Func again for each element.
CPU_SECONDS = 10


@dataclass(frozen=True)
class Outcome:
    """`verdict` is "passed", "refused" (by `build`, for its directives), "slow" (given up) or "failed".

    `case` has only the directives that were accepted. Failures with one `cause` are likely to be one fault.
    """

    verdict: str
    case: Case
    refusals: int = 0
    cause: str = ""
    report: str = ""
    is_completed: bool = True  # False where the scheduler gave up, and the schedule was used as given.


def run_case(case, *, simulate=True, seconds=CPU_SECONDS):
    if simulate:
        find_engine()  # Building it takes longer than a case may.
    scope, accepted, refusals = {}, [], 0
    try:
        with warnings.catch_warnings(), cpu_limit(seconds):
            warnings.simplefilter("ignore", halo.PerformanceWarning)
            exec("\n".join(case.opening()), scope)
            for line in case.directives:
                accepted.append(line)
                if (answer := _give(line, scope)) != "accepted":
                    accepted.pop()
                    refusals += answer == "refused"
            case = replace(case, directives=tuple(accepted))
            try:
                exec(case.build_line(), scope)
            except halo.ScheduleError as error:
                if not accepted:
                    raise
                return Outcome("refused", case, refusals, cause_of(error), str(error))
            exec("\n".join([*case.replay_lines(), *(case.check_lines() if simulate else ())]), scope)
    except TooSlow:
        return Outcome("slow", case, refusals)
    except Exception as error:
        case = replace(case, directives=tuple(accepted))
        return Outcome(
            "failed", case, refusals, cause_of(error), "".join(traceback.format_exception(error, limit=-6))
        )
    return Outcome(
        "passed", case, refusals, is_completed="Completing it failed" not in scope["kernel"].explain()
    )


def _give(line, scope):
    before = str(scope["s"])
    try:
        exec(line, scope)
    except halo.ScheduleError:
        assert str(scope["s"]) == before, "a refused directive changed the schedule"
        return "refused"
    except NameError as error:
        if error.__traceback__.tb_next.tb_next:
            raise
        return "skipped"  # It names a loop that a refused directive would have made.
    return "accepted"


def cause_of(error):
    while isinstance(error, halo.InternalError) and error.__cause__:
        error = error.__cause__
    kind = type(error).__name__
    if isinstance(error, halo.MismatchError):
        return kind
    text = re.sub(r'"[^"]*"|\S*\d\S*', "_", getattr(error, "headline", str(error)).partition("\n")[0])[:90]
    frames = [
        each for each in traceback.extract_tb(error.__traceback__) if _PACKAGE in Path(each.filename).parents
    ]
    place = f" in {Path(frames[-1].filename).relative_to(_PACKAGE)}:{frames[-1].name}" if frames else ""
    return f"{kind} {error.kind}: {text}" if kind == "KernelFault" else f"{kind}{place}: {text}"
