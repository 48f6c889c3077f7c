"""What `Kernel.explain` says of the scheduler's choices."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from halo.autoschedule.draft import Draft
from halo.autoschedule.variants import Case
from halo.autoschedule.vector.search import Choice
from halo.autoschedule.vector.shapes import Shapes
from halo.lang.indexing import all_of
from halo.lang.text import describe
from halo.schedule.algorithm.graph import quoted

_MOST_LINES = 12
_LIMITS = {
    "Vector": "the Vector unit",
    "scalar": "issuing instructions",
    "copies": "each core's copies",
    "HBM": "HBM bandwidth",
    "L2": "L2 bandwidth",
    "launch": "the launch itself",
}


def explain(cases: Sequence[Case], drafts: Sequence[Draft]) -> str:
    lines = []
    for case, draft in zip(cases, drafts, strict=True):
        own = list(_lines(draft)) or ["The schedule was used as given."]
        if len(own) > _MOST_LINES:
            own[_MOST_LINES - 1 :] = [f"... and {len(own) - _MOST_LINES + 1} more."]
        if point := case.target.points[-1]:
            sizes = ", ".join(f"{describe(size)} = {value}" for size, value in point.items())
            own = [f"{_served_by(case, cases)}, chosen at {sizes}:", *("  " + line for line in own)]
        lines += own
    return "\n".join(lines)


def _served_by(case: Case, cases: Sequence[Case]) -> str:
    if case is not cases[-1]:
        return f"For {describe(all_of(case.facts.conditions))}"
    return "Otherwise" if len(cases) > 1 else "For all sizes"


def _lines(draft: Draft) -> Iterator[str]:
    yield from (f"{candidate.note}." for candidate in reversed(list(draft.products.values())))
    yield from (_launch(choice) for choice in draft.choices if not choice.group.is_foreign)
    if inlined := [label for label, each in draft.schedule._plan.placements.items() if each.kind == "inline"]:
        yield f"Inline: {_listed(inlined)}."


def _launch(choice: Choice) -> str:
    group, estimate = choice.group, choice.estimate
    setting = group.root.setting
    spans = Shapes(group, choice.tiling, setting.typical).of[group.root.label]
    tile = (
        " x ".join(
            f"{min(size, extent):.0f}" for size, extent in zip(spans.sizes, spans.extents, strict=True)
        )
        or "1"
    )
    inside = (
        f", with {_listed([member.label for member in reversed(group.members)])} in the same loops"
        if group.members
        else ""
    )
    inside += "; a short launch then combines the cores' partial results" if group.riders else ""
    cores = f"{estimate.cores} core{'s' * (estimate.cores > 1)}"
    return (
        f"{quoted(group.root.label)} runs in tiles of {tile} on {cores}{inside}. "
        f"Estimated {estimate.cycles / setting.chip.clock_mhz:.1f} us, limited by {_LIMITS[estimate.bound]}."
    )


def _listed(labels: Sequence[str]) -> str:
    return ", ".join(f"{quoted(label)}" for label in labels[:8]) + (
        f" and {len(labels) - 8} more" if len(labels) > 8 else ""
    )
