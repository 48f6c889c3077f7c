import json
import math
import os
import re
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pytest

import halo
from tests.schedule.algorithms import i, j

STORED = Path(__file__).parent / "stored"


def scaled(rows=300):
    x = halo.Input("x", (rows, 200), "float32")
    y = halo.Func("y", x.shape)
    y[i, j] = x[i, j] * 3
    return y


def seven_blocks_are_best(trial):
    return 1 + abs(trial.launches[0].blocks - 7)


def entries(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_the_winner_is_the_fastest_trial_and_build_takes_it_from_the_log(tmp_path):
    y, log = scaled(), tmp_path / "log.jsonl"
    kernel = halo.tune(y, trials=5, log=log)
    times = [each["time_us"] for each in entries(log) if each["kind"] == "trial"]
    assert len(times) == 5
    assert times[0] == pytest.approx(halo.build(y).profile().time_us)
    assert kernel.profile().time_us == pytest.approx(min(times))
    assert halo.build(scaled(), log=log).source == kernel.source
    assert halo.build(scaled(301), log=log).source == halo.build(scaled(301)).source


def test_the_search_follows_the_measure_that_it_is_given():
    kernel = halo.tune(scaled(), trials=40, measure=seven_blocks_are_best)
    assert abs(kernel.profile().blocks - 7) <= 1 < abs(halo.build(scaled()).profile().blocks - 7)


def test_a_run_that_was_killed_resumes_without_measuring_anything_twice(tmp_path):
    measured = []

    def measure(trial):
        measured.append(trial.source)
        return seven_blocks_are_best(trial)

    log = tmp_path / "log.jsonl"
    whole = halo.tune(scaled(), trials=10, log=log, measure=measure)
    lines = log.read_text().splitlines(keepends=True)
    log.write_text("".join(lines[:6]) + lines[6][:50])
    measured.clear()
    assert halo.tune(scaled(), trials=10, log=log, measure=measure).source == whole.source
    assert len(measured) == 4
    assert halo.build(scaled(), log=log).source == whole.source


def test_a_line_may_be_cut_anywhere_but_a_damaged_one_is_reported(tmp_path):
    *_, winner = (STORED / "scaled_v1.jsonl").read_text().splitlines()
    (log := tmp_path / "log").write_text("\n".join(winner[: n + 1] for n in range(len(winner))))
    assert halo.build(scaled(), log=log).profile().blocks == 7
    for damaged in (winner + ",", winner[:-1] + ",}"):
        log.write_text(damaged)
        with pytest.raises(halo.FormatError, match=r"Line 1 .* is damaged"):
            halo.build(scaled(), log=log)


def test_a_failed_trial_never_wins():
    first = halo.build(scaled()).source
    kernel = halo.tune(scaled(), trials=4, measure=lambda trial: 9.0 if trial.source == first else math.inf)
    assert kernel.source == first


def rows_by_id():
    table, ids = halo.Input("table", (50, 64), "float32"), halo.Input("ids", (halo.dim("T"),), "int32")
    y = halo.Func("y", (ids.shape[0], 64))
    y[i, j] = table[ids[i], j]
    return y


def test_inputs_give_the_sizes_and_the_addresses():
    kernel = halo.tune(rows_by_id(), trials=2, inputs={"ids": np.arange(90, dtype="int32") % 50})
    assert "T = 90" in kernel.explain()


def die_once(trial):
    """Kills the worker that first calls it."""
    try:
        os.close(os.open(os.environ["TEST_MARKER"], os.O_CREAT | os.O_EXCL))
    except FileExistsError:
        return seven_blocks_are_best(trial)
    os._exit(1)


@pytest.mark.parametrize("kind", ["processes", "dask"])
def test_a_worker_that_dies_costs_no_trial(kind, tmp_path, monkeypatch):
    monkeypatch.setenv("TEST_MARKER", str(tmp_path / "died"))
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    if kind == "dask":
        distributed = pytest.importorskip("distributed")
        owner = distributed.Client(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        )
    else:
        owner = ProcessPoolExecutor(2, mp_context=get_context("spawn"))
    with owner:
        executor = owner.get_executor() if kind == "dask" else owner
        kernel = halo.tune(scaled(), trials=6, executor=executor, measure=die_once)
    assert (tmp_path / "died").exists()
    assert kernel.source == halo.tune(scaled(), trials=6, measure=seven_blocks_are_best).source


@pytest.mark.parametrize(
    "saved_as", [str.encode, lambda text: text.replace("\n", "\r\n").encode("utf-8-sig")]
)
def test_a_log_of_the_first_version_is_still_used(saved_as, tmp_path):
    (tmp_path / "log").write_bytes(saved_as((STORED / "scaled_v1.jsonl").read_text()))
    assert halo.build(scaled(), log=tmp_path / "log").profile().blocks == 7


@pytest.mark.parametrize(
    ("content", "message"),
    [("my notes\n", "not a tuning log"), ('{"format": "halo-tuning-log", "version": 9}\n', "newer version")],
)
def test_another_file_is_left_as_it_is(content, message, tmp_path):
    (log := tmp_path / "log").write_text(content)
    with pytest.raises(halo.FormatError, match=message):
        halo.tune(scaled(), trials=2, log=log)
    assert log.read_text() == content


@pytest.mark.parametrize(
    "option",
    [{"trials": -1}, {"seed": "a"}, {"executor": 4}, {"inputs": {"z": 1}}, {"measure": lambda trial: "fast"}],
)
def test_bad_options_are_refused(option):
    with pytest.raises(halo.ArgumentError, match=re.escape(next(iter(option)))):
        halo.tune(scaled(), **{"trials": 2, **option})


@pytest.mark.parametrize("is_manual", [False, True])
def test_the_factors_that_were_left_open_are_measured(is_manual):
    y = scaled()
    s = halo.Schedule(y)
    outer, inner = s[y].split(i, [2, 10, 43, 60])
    s[y].parallel(outer).vectorize(inner, j)
    s = s.manual() if is_manual else s
    assert halo.build(y, s).profile().blocks != 30
    tuned = halo.tune(y, s, trials=8, measure=lambda trial: 1 + abs(trial.launches[0].blocks - 30))
    assert tuned.profile().blocks == 30


def test_times_for_other_inputs_are_not_taken_from_the_log(tmp_path):
    for ids, count in (([1, 2], 2), ([1, 2], 2), ([1, 1], 4)):
        halo.tune(
            rows_by_id(), trials=2, log=tmp_path / "log", inputs={"ids": ids}, measure=seven_blocks_are_best
        )
        assert sum(each["kind"] == "trial" for each in entries(tmp_path / "log")) == count


def test_a_size_may_stand_among_the_inputs():
    assert "T = 50" in halo.tune(scaled(halo.dim("T")), trials=0, inputs={"T": 50}).explain()


def test_inputs_of_another_type_are_refused():
    with pytest.raises(halo.ArgumentError, match="must be int32"):
        halo.tune(rows_by_id(), inputs={"ids": np.arange(9)})
