"""The CSV files of `msprof op`, and the PyTorch profiler's kernel_details.csv, under their own columns."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from halo.chips import Chip
from halo.chips.chip import PATHS
from halo.sim.profile import columns
from halo.sim.profile.record import (
    ALL_PIPES,
    CUBE,
    FIXPIPE,
    MTE1,
    MTE2,
    MTE3,
    OTHER_CORES,
    SCALAR,
    VECTOR,
    LaunchRecord,
    Run,
    Shapes,
)

Row = Mapping[str, object]

_PIPES = {
    "scalar": SCALAR,
    "vec": VECTOR,
    "cube": CUBE,
    "mte1": MTE1,
    "mte2": MTE2,
    "mte3": MTE3,
    "fixpipe": FIXPIPE,
}
# By the name in Memory.csv: the kind of core, and the paths that count.
_ROUTES = {
    "GM_to_L1": ("aic", ("gm_to_l1", "gm_to_l1_nz")),
    "L1_to_GM": ("aic", ("l1_to_gm",)),
    "L0C_to_L1": ("aic", ("l0c_to_l1",)),
    "L0C_to_GM": ("aic", ("l0c_to_gm",)),
    "GM_to_UB": ("aiv", ("gm_to_ub",)),
    "UB_to_GM": ("aiv", ("ub_to_gm",)),
}
_TYPE_NAMES = {"float32": "FLOAT", "bfloat16": "DT_BF16"}
_OUTSIDE_A_GRAPH = 4294967295


def operator_tables(run: Run, launch: LaunchRecord) -> dict[str, str]:
    """The text of the eight files for one launch, by file name."""
    rows = [_core_row(core, run.chip) for core in launch.cores]
    basic = {
        "Op Name": _text(run.launch_name(launch)),
        "Op Type": "mix" if launch.mixed else "cube" if launch.cubes_per_block else "vector",
        "Task Duration(us)": run.us(launch.cycles),
        "Block Dim": launch.blocks,
        "Mix Block Dim": _mix_blocks(launch) or "NA",
        "Device Id": 0,
        "Current Freq": round(run.chip.clock_mhz),
        "Rated Freq": round(run.chip.clock_mhz),
    }
    tables = {"OpBasicInfo.csv": as_csv(columns.BASIC_INFO, [basic])}
    return tables | {f"{name}.csv": as_csv(header, rows) for name, header in columns.BY_CORE.items()}


def kernel_details(run: Run) -> str:
    """A row for each launch."""
    rows, start = [], 0.0
    for number, launch in enumerate(run.launches):
        rows.append(_launch_row(run, launch) | {"Task ID": number, "Start Time(us)": f"{start:.3f}\t"})
        start += run.us(launch.cycles)
    return as_csv(columns.KERNEL_DETAILS, rows, absent=0)


def as_csv(header: Sequence[str], rows: Iterable[Row], absent: object = "NA") -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(header)
    for row in rows:
        cells = (row.get(column, absent) for column in header)
        writer.writerow([f"{cell:.6f}" if isinstance(cell, float) else cell for cell in cells])
    return text.getvalue()


def _text(name: str) -> str:
    """A name that a spreadsheet will not take for a formula."""
    return re.sub(r"^(?=[=+\-@\t\r])", "'", name).replace("\r", " ")


def _mix_blocks(launch: LaunchRecord) -> int:
    return launch.blocks * launch.vectors_per_block * launch.cubes_per_block


def _core_row(core: np.void, chip: Chip) -> Row:
    """Every column for one core. Those of the other kind of core are left out."""
    part = int(core["part"])
    kind = "aiv" if part else "aic"
    cycles = max(float(core["end"] - core["start"]), 1.0)
    moved = dict(zip(PATHS, core["bytes"].tolist(), strict=True))
    own = _pipe_counters(core, cycles, chip) | _work_counters(core, cycles) | _cache_counters(core)
    own |= _bandwidths(core, moved, cycles, chip)
    row: dict[str, object] = {f"{kind}_{name}": value for name, value in own.items()}
    row |= {"block_id": int(core["block"]), "sub_block_id": f"vector{part - 1}" if part else "cube0"}
    row |= {"read_main_memory_datas(KB)": _sum(moved, "gm_to") / 1024}
    row |= {"write_main_memory_datas(KB)": _sum(moved, "to_gm") / 1024}
    for route, (side, paths) in _ROUTES.items():
        if side == kind:
            count, note = sum(moved[path] for path in paths), "(estimate)" * (route == "L1_to_GM")
            row[f"{route}_datas(KB){note}"] = count / 1024
            peak = max(chip.paths[path].bytes_per_cycle for path in paths)
            row[f"{route}_bw_usage_rate(%){note}"] = 100 * count / cycles / peak
    return row


def _sum(moved: Mapping[str, float], part_of_name: str) -> float:
    return sum(count for path, count in moved.items() if part_of_name in path)


def _pipe_counters(core: np.void, cycles: float, chip: Chip) -> dict[str, object]:
    scalar_waits = core["waits"][SCALAR] / chip.clock_mhz
    counters: dict[str, object] = {
        "time(us)": cycles / chip.clock_mhz,
        "total_cycles": round(cycles),
        "scalar_wait_time(us)": float(scalar_waits[: ALL_PIPES + 1].sum()),
        "scalar_wait_ib_time(us)": float(scalar_waits[OTHER_CORES]),
        # The model has no instruction cache and no dual issue, and pipes never contend for UB.
        "scalar_single_time(us)": float(core["busy"][SCALAR]) / chip.clock_mhz,
        **dict.fromkeys(("scalar_dual_time(us)", "scalar_stall_by_ub_time(us)", "icache_miss_rate"), 0.0),
    }
    for name, pipe in _PIPES.items():
        counters[f"{name}_time(us)"] = float(core["busy"][pipe]) / chip.clock_mhz
        counters[f"{name}_ratio"] = min(float(core["busy"][pipe]) / cycles, 1.0)
        counters[f"{name}_wait_ratio"] = min(float(core["waits"][pipe].sum()) / cycles, 1.0)
        counters[f"{name}_instructions"] = int(core["instructions"][pipe])
        stall = f"scalar_{'vector' if pipe == VECTOR else name}_stall_time(us)"
        counters[stall] = float(core["queue_full"][pipe]) / chip.clock_mhz
    return counters


def _work_counters(core: np.void, cycles: float) -> dict[str, object]:
    vector, cube = (core["vector_cycles"] / cycles).tolist(), (core["cube_cycles"] / cycles).tolist()
    groups, banks = float(core["group_conflicts"]) / cycles, float(core["bank_conflicts"]) / cycles
    return {
        **{
            f"vec_{name}_ratio": share
            for name, share in zip(("fp16", "fp32", "int16", "int32"), vector, strict=True)
        },
        "vec_fops": int(core["vector_lanes"]),
        "vec_total_cflt_ratio": groups + banks,
        "vec_bankgroup_cflt_ratio": groups,
        "vec_bank_cflt_ratio": banks,
        **dict.fromkeys(("vec_misc_ratio", "vec_resc_cflt_ratio", "vec_mte_cflt_ratio"), 0.0),
        "cube_fp16_ratio": cube[0],
        "cube_int8_ratio": cube[1],
        "cube_fops": 2 * int(core["multiply_adds"]),
        "cube_total_instr_number": int(core["cube_instructions"].sum()),
        "cube_fp_instr_number": int(core["cube_instructions"][0]),
        "cube_int_instr_number": int(core["cube_instructions"][1]),
    }


def _cache_counters(core: np.void) -> dict[str, object]:
    hits = {"read": int(core["read_hits"]), "write": int(core["write_hits"])}
    misses = {"read": int(core["read_misses"]), "write": int(core["write_misses"])}
    counters: dict[str, object] = {
        "write_cache_hit": hits["write"],
        "write_cache_miss_allocate": misses["write"],
    }
    for name, count in (("hit", hits["read"]), ("miss_allocate", misses["read"])):
        # Reads alternate between two channels.
        counters |= {f"r0_read_cache_{name}": count - count // 2, f"r1_read_cache_{name}": count // 2}
    hits["total"], misses["total"] = sum(hits.values()), sum(misses.values())
    return counters | {
        f"{way}_hit_rate(%)": 100 * hits[way] / max(hits[way] + misses[way], 1) for way in hits
    }


def _bandwidths(core: np.void, moved: Mapping[str, float], cycles: float, chip: Chip) -> dict[str, object]:
    reads, busy = _sum(moved, "gm_to"), core["busy"]
    over_the_run = {
        "main_mem_read_bw": reads,
        "main_mem_write_bw": _sum(moved, "to_gm"),
        "gm_to_ub_bw": moved["gm_to_ub"],
        "ub_to_gm_bw": moved["ub_to_gm"],
        "l1_read_bw": _sum(moved, "l1_to"),
        "l1_write_bw": _sum(moved, "to_l1"),
        "l0a_read_bw": core["l0a_read"],
        "l0a_write_bw": moved["l1_to_l0a"],
        "l0b_read_bw": core["l0b_read"],
        "l0b_write_bw": moved["l1_to_l0b"],
        "l0c_read_bw_cube": core["l0c_read"],
        "l0c_write_bw_cube": core["l0c_written"],
        "ub_read_bw_vector": core["ub_read"],
        "ub_write_bw_vector": core["ub_written"],
        "ub_read_bw_scalar": core["scalar_read"],
        "ub_write_bw_scalar": core["scalar_written"],
    }
    rates = {name: count / cycles for name, count in over_the_run.items()}
    rates["mte2_active_bw"] = reads / max(busy[MTE2], 1)
    rates["mte3_active_bw"] = (moved["ub_to_gm"] + moved["l1_to_gm"]) / max(busy[MTE3], 1)
    rates["fixpipe_active_bw"] = _sum(moved, "l0c_to") / max(busy[FIXPIPE], 1)
    return {f"{name}(GB/s)": float(rate) * chip.clock_mhz / 1e3 for name, rate in rates.items()}


def _launch_row(run: Run, launch: LaunchRecord) -> dict[str, object]:
    name, has_cube = _text(run.launch_name(launch)), bool(launch.cubes_per_block)
    pure, mixed = ("AI_CORE", "MIX_AIC") if has_cube else ("AI_VECTOR_CORE", "MIX_AIV")
    row: dict[str, object] = {
        "Model ID": _OUTSIDE_A_GRAPH,
        "Name": name,
        "Type": name,
        "OP State": "dynamic",
        "Accelerator Core": mixed if launch.mixed else pure,
        "Duration(us)": run.us(launch.cycles),
        "Block Dim": launch.blocks,
        "Mix Block Dim": _mix_blocks(launch),
        "HF32 Eligible": "NO",
        "Context ID": "N/A",
        **_tensor_columns("Input", launch.inputs),
        **_tensor_columns("Output", launch.outputs),
    }
    for side in launch.sides():
        kind, cycles = "aiv" if side["part"][0] else "aic", side["end"] - side["start"]
        row["aiv_time(us)" if kind == "aiv" else "aicore_time(us)"] = run.us(cycles.mean())
        row[f"{kind}_total_cycles"] = round(cycles.sum())
        for pipe_name, pipe in _PIPES.items():
            column = f"{kind}_{'mac' if pipe == CUBE else pipe_name}"
            row[f"{column}_time(us)"] = run.us(side["busy"][:, pipe].mean())
            row[f"{column}_ratio"] = float(side["busy"][:, pipe].sum() / max(cycles.sum(), 1))
        if kind == "aic":
            row["cube_utilization(%)"] = 100 * float(cycles.sum()) / (run.chip.cube_cores * launch.cycles)
    return row


def _tensor_columns(way: str, tensors: Shapes) -> dict[str, object]:
    if not tensors:
        return dict.fromkeys((f"{way} Shapes", f"{way} Data Types", f"{way} Formats"), "N/A")
    return {
        f"{way} Shapes": '"' + ";".join(",".join(map(str, shape)) for shape, _ in tensors) + '"',
        f"{way} Data Types": ";".join(_TYPE_NAMES.get(dtype, dtype.upper()) for _, dtype in tensors),
        f"{way} Formats": ";".join(["ND"] * len(tensors)),
    }
