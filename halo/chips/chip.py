"""A chip's parameters. Each dataclass here is a table of the chip file, and each field a key."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

T = TypeVar("T")

MEMORIES = ("UB", "L1", "L0A", "L0B", "L0C", "BT", "FB", "L2", "GM")
PATHS = (
    "gm_to_ub",
    "gm_to_l1",
    "gm_to_l1_nz",
    "gm_to_l0",
    "ub_to_gm",
    "l1_to_gm",
    "l0c_to_gm",
    "l0c_to_l1",
    "l1_to_l0a",
    "l1_to_l0b",
    "l1_to_bt",
    "l1_to_fb",
)


class FrozenMap(Mapping[str, T]):
    """A read-only mapping that can be hashed and pickled, as the built-in proxy cannot."""

    def __init__(self, items: Mapping[str, T]) -> None:
        self._items = dict(items)

    def __getitem__(self, key: str) -> T:
        return self._items[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __hash__(self) -> int:
        return hash(frozenset(self._items.items()))

    def __repr__(self) -> str:
        return repr(self._items)


@dataclass(frozen=True)
class LaunchCosts:
    base_us: float  # Of every launch, outside the cores' own time.
    block_us: float  # Between the starts of successive blocks.
    mixed_us: float  # More for a MIX task type.
    core_start_cycles: float  # Before a block's first instruction.


@dataclass(frozen=True)
class ScalarCosts:
    work_cycles: float  # For one unit of the kernel's own C++; an integer addition is one unit.
    call_cycles: float  # To set up and issue one instruction.
    count_form_cycles: float  # More for a count-form Vector call.
    sync_cycles: float  # To issue a flag or a barrier.
    ub_load_cycles: float
    ub_store_cycles: float
    gm_load_cycles: float  # When it hits the data cache. A miss costs as much as a small copy.
    gm_store_cycles: float
    cache_bytes: int
    queue_depth: int  # Instructions that a pipe holds before issue stalls.


@dataclass(frozen=True)
class SyncCosts:
    flag_cycles: float  # From a set taking effect to its wait ending.
    cross_core_cycles: float


@dataclass(frozen=True)
class VectorCosts:
    min_cycles: float  # Of one instruction.
    drain_cycles: float  # Added to every instruction's latency.
    count_form_cycles: float  # For the mask changes around a count-form instruction.
    read_write_conflict_cycles: float  # For a repeat whose write meets a read in one bank.


@dataclass(frozen=True)
class VectorInstruction:
    b16_cycles: float  # For a repeat of 256 bytes, on types of up to 16 bits.
    b32_cycles: float
    latency_cycles: float  # From the last repeat's start until a dependent instruction can start.
    conflict_cycles: float = 1.0  # More for a repeat, for each further read of one bank group.


@dataclass(frozen=True)
class CubeCosts:
    """A product is 16 x 16 results over 32 bytes of K."""

    b16_product_cycles: float  # Also of int8 and int4.
    b32_product_cycles: float
    hf32_product_cycles: float
    setup_cycles: float
    latency_cycles: float
    wake_cycles: float  # More for an Mmad that finds the pipe idle.


@dataclass(frozen=True)
class GlobalMemoryCosts:
    """At a share u of a bandwidth, latency is 1 + queueing * u / (1 - u) times that of an idle chip."""

    hbm_gb_s: float  # Shared by all cores, which come to within about a tenth of it. GB is 10^9 bytes.
    l2_gb_s: float
    hbm_queueing: float
    l2_queueing: float
    write_back_factor: float  # The HBM time of a byte written, over that of a byte read.
    dirty_share: float  # A written line goes to HBM once this share of L2 has been used after it.
    straddle_bytes: float  # More HBM time for a burst that starts inside a 512-byte line and leaves it.
    miss_latency_cycles: float  # More than a path's latency, on a miss in L2.
    queued_latency_cycles: float  # The part of a miss's latency that grows with the load on HBM.
    collision_cycles: float  # Two cores collide if they touch one line within this time.
    hbm_collision_factor: float
    l2_collision_factor: float
    port_write_share: float  # The share of its time for which a write keeps a Vector core from reading.


@dataclass(frozen=True)
class CopyPath:
    """A request is one piece of a burst in GM: 128, 256 or 512 aligned bytes."""

    bytes_per_cycle: float
    setup_cycles: float  # The pipe is held for this long by each instruction.
    latency_cycles: float  # From the last byte leaving to its arrival; the next copy overlaps it.
    hit_request_cycles: float = 0.0  # The least time for a request that L2 serves.
    miss_request_cycles: float = 0.0  # The least time for one that HBM serves.


@dataclass(frozen=True, repr=False)
class Chip:
    """One model of chip. Costs are in cycles of `clock_mhz` unless their name gives a unit."""

    name: str
    cube_cores: int
    vector_cores: int
    clock_mhz: float
    memories: Mapping[str, int]  # Bytes, by the names in MEMORIES.
    launch: LaunchCosts
    scalar: ScalarCosts
    sync: SyncCosts
    vector: VectorCosts
    cube: CubeCosts
    gm: GlobalMemoryCosts
    paths: Mapping[str, CopyPath]  # By the names in PATHS.
    instructions: Mapping[str, VectorInstruction]  # By Ascend C call, and "default".
    calls: Mapping[str, float]  # Scalar cycles of the calls that only the scalar unit runs, and "default".
    sources: Mapping[str, str] = field(compare=False)  # Where each figure is from, by its dotted key.

    def instruction(self, name: str) -> VectorInstruction:
        """The cost of the Vector instruction behind the Ascend C call `name`."""
        return self.instructions.get(name, self.instructions["default"])

    def cycles_per_repeat(self, name: str, element_bytes: int) -> float:
        """The cycles for 256 bytes of the Vector call `name`, free of bank conflicts."""
        cost = self.instruction(name)
        return cost.b16_cycles if element_bytes <= 2 else cost.b32_cycles

    def __repr__(self) -> str:
        return (
            f"<Chip {self.name}: {self.cube_cores} Cube and {self.vector_cores} Vector cores "
            f"at {self.clock_mhz:g} MHz>"
        )
