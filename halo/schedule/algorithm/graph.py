"""All the producers of an algorithm, and who reads whom."""

from __future__ import annotations

import json
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from halo.lang.nodes import Tensor
from halo.lang.pipeline import Pipeline
from halo.schedule.algorithm.stages import Producer, Stage


@dataclass(frozen=True, eq=False)
class Graph:
    """`producers` stand before their readers. Inputs, producers and stages share one set of labels."""

    pipeline: Pipeline
    inputs: Mapping[str, Tensor]
    producers: Mapping[str, Producer]
    parent: Graph | None = None  # The graph that a directive made this one from.
    stored: frozenset[str] = frozenset()  # The producers that `store_root` sends to global memory.

    @cached_property
    def stages(self) -> dict[str, Stage]:
        return {stage.label: stage for producer in self.producers.values() for stage in producer.stages}

    @cached_property
    def ranks(self) -> dict[str, int]:
        return {label: rank for rank, label in enumerate(self.stages)}

    @cached_property
    def producer_of(self) -> dict[Tensor, Producer]:
        return {tensor: producer for producer in self.producers.values() for tensor in producer.tensors}

    @cached_property
    def readers(self) -> dict[str, list[Stage]]:
        """For each producer, the stages of other producers that read it."""
        found: dict[str, list[Stage]] = {label: [] for label in self.producers}
        for stage in self.stages.values():
            for label in self.producers_read_by(stage):
                found[label].append(stage)
        return found

    @cached_property
    def labels(self) -> frozenset[str]:
        return frozenset((*self.inputs, *self.producers, *self.stages))

    def producers_read_by(self, stage: Stage) -> list[str]:
        """Without its own, and without the Func whose update a pinned reduction is part of."""
        read = (self.producer_of[source] for source in stage.sources if source in self.producer_of)
        earlier = (each for each in read if self.ranks[each.stages[-1].label] < self.ranks[stage.label])
        return list(dict.fromkeys(each.label for each in earlier))

    def is_output(self, producer: Producer) -> bool:
        """Whether it must reach global memory whole, wherever it is computed."""
        return producer.tensors[0] in self.pipeline.outputs or producer.label in self.stored

    def downstream(self, label: str) -> set[str]:
        """The stages that depend on the producer `label`, directly or not."""
        found: set[str] = set()
        pending = [label]
        while pending:
            for stage in self.readers[pending.pop()]:
                if stage.label not in found:
                    found.add(stage.label)
                    pending.append(stage.producer)
        return found

    def edited(self, stages: Iterable[Stage], added: Sequence[Producer] = (), before: str = "") -> Graph:
        """With `stages` in place of those of the same labels, and `added` just ahead of `before`."""
        producers: dict[str, Producer] = {}
        for label, producer in self.producers.items():
            if label == before:
                producers.update((each.label, each) for each in added)
            producers.setdefault(label, producer)
        for stage in stages:
            old = producers[stage.producer]
            kept = tuple(stage if each.label == stage.label else each for each in old.stages)
            producers[old.label] = replace(old, stages=kept)
        return replace(self, producers=producers, parent=self)


def unique(name: str, taken: Container[str], joint: str = "#") -> str:
    """`name`, with a number if it is taken."""
    found, number = name, 1
    while found in taken:
        number += 1
        found = f"{name}{joint}{number}"
    return found


def quoted(name: str) -> str:
    """`name` as a Python string literal."""
    return json.dumps(name, ensure_ascii=False) if name.isprintable() else ascii(name)
