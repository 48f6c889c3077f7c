"""What a profile says, on the screen and in its files."""

import csv
import io
import json
import os
import re
import shutil
import subprocess
from collections import defaultdict
from pathlib import Path

import pytest
from vcd.reader import TokenKind, tokenize

import halo
from tests.timing.kernels import STREAM, launch, profile, source, timed

TILES, COUNT, BLOCKS = 50, 2048, 48
TABLES = (
    "OpBasicInfo PipeUtilization ArithmeticUtilization L2Cache Memory MemoryL0 MemoryUB ResourceConflictRatio"
)
NAMED = STREAM.replace("  for (uint32_t i", '  // loop "rows" of "y", parallel\n  for (uint32_t i').replace(
    "    Muls", '    // stage "twice": 2 * x\n    Muls'
)


@pytest.fixture(scope="module")
def streamed():
    return profile(STREAM, TILES, COUNT, 3, blocks=BLOCKS)


@pytest.fixture(scope="module")
def saved(streamed, tmp_path_factory):
    return streamed.save(tmp_path_factory.mktemp("profile") / "new folder")


def rows(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def advice(run):
    return " ".join(str(run).split("Advice")[1].split())


def in_chromium(page):
    browser = shutil.which("chromium") or shutil.which("chromium-browser") or pytest.skip("needs Chromium")
    options = [
        "--headless",
        "--no-sandbox",
        "--disable-gpu",
        "--disable-background-networking",
        "--virtual-time-budget=20000",
    ]
    command = [browser, *options, f"--user-data-dir={page.parent / 'browser'}", "--dump-dom", page.as_uri()]
    return subprocess.run(command, capture_output=True, text=True, timeout=200, check=True).stdout


def test_the_figures_add_up(streamed):
    assert (streamed.launches, streamed.blocks, streamed.bound) == (1, BLOCKS, "mte2")
    assert streamed.cycles == pytest.approx(streamed.time_us * 1800, abs=1)
    assert list(streamed.pipes) == ["scalar", "vector", "cube", "mte1", "mte2", "mte3", "fixpipe"]
    assert len({core.name for core in streamed.cores}) == BLOCKS
    for core in streamed.cores:
        assert core.bytes["gm_to_ub"] == core.bytes["ub_to_gm"] == TILES * COUNT * 4
        assert core.time_us < streamed.time_us
        assert core.bank_conflicts == 0


def test_the_summary_fits_one_screen(streamed):
    text = str(streamed)
    assert len(text.splitlines()) <= 24
    assert max(map(len, text.splitlines())) <= 80
    for expected in ("simulated", "Roofline", "48 of 48", "GM>UB 19.7 MB", "UB 24 of 192 KiB", "DataCopy"):
        assert expected in text


def test_a_single_buffer_is_told_to_double_and_a_deep_one_is_not(streamed):
    single = profile(NAMED, TILES, 256, 1, blocks=BLOCKS)
    assert re.search(
        r'MTE2 waits for MTE3 \d+% of the time: `s\["y"\].double_buffer\("rows"\)`', advice(single)
    )
    assert re.search(r"^ +twice +.*Vector", str(single).replace("Stages", " " * 6), re.MULTILINE)
    assert "double_buffer" not in str(streamed)


@pytest.mark.parametrize(
    ("body", "blocks", "expected"),
    [
        (STREAM, 2, "Only 2 of 48 cores"),
        (STREAM, 49, "slowest core"),
        ("for (uint32_t i = 0; i < b; ++i) ub.SetValue(i, 1.0f);", 48, "`vectorize`"),
        ("for (uint32_t i = 0; i < a; ++i) Add(ub[32768], ub, ub[16384], 16384);", 48, "bank conflicts"),
        (
            "for (uint32_t i = 0; i < b; ++i) { Abs(ub, ub, 64); PipeBarrier<PIPE_V>(); }",
            48,
            "average 1.0 repeats",
        ),
        (
            "for (uint32_t i = 0; i < a; ++i) DataCopy(ub, x[block * b * 8], DataCopyParams{256, 1, 7, 0});",
            48,
            "bursts of 32 bytes",
        ),
        ("", 48, "The launch takes"),
    ],
    ids=["idle cores", "uneven", "scalar", "banks", "short instructions", "short bursts", "launch"],
)
def test_advice_names_what_holds_the_kernel_back(body, blocks, expected):
    assert expected in advice(profile(body, 200, 2048, 3, blocks=blocks))


def test_the_tables_agree_with_the_profile(streamed, saved):
    (basic,) = rows(saved / "OpBasicInfo.csv")
    assert float(basic["Task Duration(us)"]) == pytest.approx(streamed.time_us, abs=1e-5)
    pipes, memory = rows(saved / "PipeUtilization.csv"), rows(saved / "Memory.csv")
    assert [row["block_id"] for row in pipes] == [str(block) for block in range(BLOCKS)]
    assert sum(float(row["aiv_mte2_ratio"]) for row in pipes) / BLOCKS == pytest.approx(
        streamed.pipes["mte2"], rel=0.01
    )
    assert {float(row["GM_to_UB_datas(KB)"]) for row in memory} == {TILES * COUNT * 4 / 1024}
    (details,) = rows(saved / "kernel_details.csv")
    assert details["Accelerator Core"] == "AI_VECTOR_CORE"
    assert int(details["aiv_total_cycles"]) == pytest.approx(
        sum(core.cycles for core in streamed.cores), abs=BLOCKS
    )


@pytest.mark.parametrize("table", TABLES.split()[1:])
def test_a_core_fills_its_own_columns_and_no_others(saved, table):
    for column, cell in rows(saved / f"{table}.csv")[0].items():
        if column.startswith(("aic_", "aiv_")):
            assert (cell == "NA") == column.startswith("aic_"), column


@pytest.mark.skipif("HALO_REFERENCE_DATA" not in os.environ, reason="HALO_REFERENCE_DATA is not set")
def test_the_columns_are_the_vendors(saved):
    texts = [path.read_text() for path in Path(os.environ["HALO_REFERENCE_DATA"], "hardware").glob("*.md")]
    for table in [*TABLES.split(), "kernel_details"]:
        header = (saved / f"{table}.csv").read_text().splitlines()[0]
        assert any(f"\n{header}\n" in text for text in texts)


def test_the_trace_has_a_track_for_each_core_and_pipe_and_a_line_on_each_slice(saved):
    events = json.loads((saved / "trace.json").read_text())["traceEvents"]
    lines = (saved / "kernel.cpp").read_text().split("\n")
    names = {event["tid"]: event["args"]["name"] for event in events if event["name"] == "thread_name"}
    assert sorted(names.values()) == sorted(["SCALAR", "VECTOR", "MTE2", "MTE3"] * BLOCKS)
    ends = defaultdict(float)
    slices = [event for event in events if event["ph"] == "X"]
    for event in slices:
        assert event["ts"] >= ends[event["tid"]] - 1e-6
        ends[event["tid"]] = event["ts"] + event["dur"]
    products = [event for event in slices if event["name"] == "Muls"]
    assert len(products) == TILES * BLOCKS
    assert {names[event["tid"]] for event in products} == {"VECTOR"}
    assert "Muls(" in lines[int(products[0]["args"]["code"].split(":")[1]) - 1]
    arrows = [{event["id"] for event in events if event["ph"] == phase} for phase in "sf"]
    assert arrows[0] == arrows[1] != set()


def test_the_waveform_is_high_for_as_long_as_the_summary_says(streamed, saved):
    tokens = list(tokenize(io.BytesIO((saved / "dump" / "core0_wave.vcd").read_bytes())))
    code = next(t.var.id_code for t in tokens if t.kind is TokenKind.VAR and t.var.reference == "MTE3")
    now = high = 0
    for token in tokens:
        if token.kind is TokenKind.CHANGE_TIME:
            now = token.time_change
        elif token.kind is TokenKind.CHANGE_SCALAR and token.scalar_change.id_code == code:
            high += now if token.scalar_change.value == "0" else -now
    cycles = int(
        re.search(
            r"mte3_veccore0_su_busy_cycle \| (\d+)", (saved / "dump" / "core0_summary_log").read_text()
        )[1]
    )
    assert high * 1800e-6 == pytest.approx(cycles, rel=0.01)
    assert cycles == pytest.approx(streamed.cores[0].pipes["mte3"] * streamed.cores[0].cycles, abs=2)


def test_the_dump_lists_a_cores_instructions_in_order_of_time(saved):
    text = (saved / "dump" / "core0.veccore1.instr_log.dump").read_text()
    found = re.findall(
        r"^\[info\] \[(\d{8})\] \(PC: 0x\w+\) (\w+) : \(Binary: 0x\w+\) (\S+)", text, re.MULTILINE
    )
    assert len(found) == text.count("\n")
    assert found == sorted(found, key=lambda line: line[0])
    assert [line[1:] for line in found].count(("VECTOR", "Muls")) == TILES


def test_each_launch_has_its_row_and_its_tables(tmp_path):
    run = timed(
        source(STREAM), launch((2, 64, 1), 4, label="=short"), launch((90, 64, 1), 2, label="long, 长")
    )
    run.save(tmp_path)
    details = rows(tmp_path / "kernel_details.csv")
    assert [row["Name"] for row in details] == ["'=short", "long, 长"]
    assert sum(float(row["Duration(us)"]) for row in details) == pytest.approx(run.time_us)
    assert rows(tmp_path / "OpBasicInfo.csv")[0]["Block Dim"] == "2"
    assert rows(tmp_path / "launch0" / "OpBasicInfo.csv")[0]["Block Dim"] == "4"


def test_saving_again_removes_the_earlier_profile_and_nothing_else(tmp_path):
    profile(STREAM, 1, 64, 1, blocks=8).save(tmp_path)
    (tmp_path / "dump" / "notes.txt").write_text("mine")
    profile(NAMED, 1, 64, 1).save(tmp_path)
    left = {path.name for path in (tmp_path / "dump").iterdir()}
    assert left == {"notes.txt", "core0_summary_log", "core0_wave.vcd", "core0.veccore0.instr_log.dump"}


def test_a_folder_that_cannot_be_used_is_refused(streamed, tmp_path):
    (tmp_path / "kernel.cpp").write_text("my own work")
    with pytest.raises(halo.ArgumentError, match=r"would replace kernel\.cpp"):
        streamed.save(tmp_path)
    with pytest.raises(halo.ArgumentError, match="cannot be saved"):
        streamed.save(tmp_path / "kernel.cpp")
    assert (tmp_path / "kernel.cpp").read_text() == "my own work"


def test_the_report_needs_nothing_else_and_keeps_names_as_text(tmp_path):
    name = "</script><img src=x>$title"
    run = profile(NAMED.replace("twice", name), TILES, COUNT, 2)
    page = (run.save(tmp_path) / "report.html").read_text()
    assert "<img" not in page + run._repr_html_()
    assert "&lt;/script&gt;&lt;img src=x&gt;$title" in page
    assert not re.search(r"https?:|<link|<script[^>]* src", page)


def test_a_report_of_a_million_instructions_opens_in_a_browser(tmp_path):
    from halo.sim.profile.report import report

    run = profile(
        "for (uint32_t i = 0; i < a; ++i) Abs(ub[32768], ub, 64 + i % 7 * 640);",
        1_000_000 // 48 + 1,
        blocks=48,
    )
    page = tmp_path / "report.html"
    page.write_text(report(run._run), encoding="utf-8")
    assert page.stat().st_size < 10e6
    drawn = re.search(r">([\d,]+) slices on 96 tracks<", in_chromium(page))
    assert int(drawn[1].replace(",", "")) >= 1_000_000


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "body", ["", "ub.SetValue(0, x.GetValue(block * 512));"], ids=["empty", "scalar loads"]
)
def test_a_kernel_with_no_copies_prints_and_saves(body, tmp_path):
    run = profile(body, blocks=3)
    assert run.bound == "scalar"
    assert "nan" not in str(run)
    assert len(rows(run.save(tmp_path) / "Memory.csv")) == 3


def test_a_kernel_from_halo_is_profiled_in_its_own_names():
    a, b = halo.Input("a", (256, 128), "float16"), halo.Input("b", (128, 256), "bfloat16")
    (i, j), k = halo.vars("i j"), halo.RVar("k", 128)
    product, y = halo.Func("product"), halo.Func("y", (256, 256), "float32")
    product[i, j] = halo.sum(a[i, k] * a[j, k], k)
    y[i, j] = halo.exp(product[i, j]) + b[0, j]
    run = halo.build(y).profile()
    assert re.search(r"product +\w+ [\d.]+ us", str(run))
    assert run.pipes["cube"] > 0 < run.pipes["vector"]


def test_kernel_details_give_the_shapes_and_types(tmp_path):
    x, (i, j) = halo.Input("x", (halo.dim("T"), 128), "bfloat16"), halo.vars("i j")
    y = halo.Func("y", x.shape, "float32")
    y[i, j] = x[i, j] + 1
    (details,) = rows(halo.build(y).profile(T=7).save(tmp_path) / "kernel_details.csv")
    assert (details["Input Shapes"], details["Output Shapes"]) == ('"7,128"', '"7,128"')
    assert (details["Input Data Types"], details["Output Data Types"]) == ("DT_BF16", "FLOAT")


def test_a_run_with_no_launches_takes_no_time(tmp_path):
    run = timed(source(""))
    assert (run.time_us, run.launches, run.blocks, run.cores) == (0, 0, 0, ())
    assert "0.00 us" in str(run)
    assert rows(run.save(tmp_path) / "kernel_details.csv") == []


def test_the_summary_names_the_longest_launches_in_their_order():
    launches = [launch([1 + 7 * n % 12, COUNT, 2], label=f"node {n}") for n in range(12)]
    names = re.findall(r"(node \d+|\d+ others) +[\d.]+ us", str(timed(source(STREAM), *launches)))
    assert names == [*(f"node {n}" for n in range(12) if 7 * n % 12 >= 4), "4 others"]
