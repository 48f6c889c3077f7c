import json
from pathlib import Path

import numpy as np
import pytest

import halo
from tests.schedule.algorithms import blur, exact, floats, i, j, row_sums

STORED = Path(__file__).parent / "stored"


def scheduled():
    case = blur()
    case.s.specialize(case.x.shape[0] < 8)[case.bx].inline()
    io, jo, ii, ji = case.s[case.y].tile(i, j, 8, 32)
    case.s[case.y].parallel(io, cores=4).double_buffer(jo, 3).vectorize(ii, ji).stage(case.x, "UB", at=jo)
    case.s[case.bx].compute_at(case.y, jo).vectorize(i, j)
    return case


def test_the_printed_schedule_replays_to_the_same_source():
    case, fresh = scheduled(), blur()
    exec(str(case.s), {"s": fresh.s})
    assert exact(fresh.y, fresh.s).source == exact(case.y, case.s).source


def test_awkward_names_replay_and_load(tmp_path):
    def algorithm():
        size = halo.dim("rows\n'")
        x = halo.Input('x"\\', (size,), "float32")
        first, second, index = halo.Func("é"), halo.Func("é", x.shape), halo.Var("for")
        first[index] = x[index] + 1
        second[index] = first[index] * 2
        return size, first, second

    size, first, second = algorithm()
    s = halo.Schedule(second)
    s[first].compute_at(second, s[second].split("for", 8)[0])
    s.specialize(size > 3)[second].parallel("for_outer")
    s.save(tmp_path / "s.json")
    replayed = halo.Schedule(algorithm()[2])
    exec(str(s), {"s": replayed})
    assert replayed.loops() == halo.Schedule.load(tmp_path / "s.json", algorithm()[2]).loops() == s.loops()


@pytest.mark.parametrize(
    "saved_as",
    [
        lambda text: text.encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: json.dumps(json.loads(text) | {"note": 1}, sort_keys=True).encode(),
    ],
)
def test_a_file_of_the_first_version_loads_however_it_was_saved(saved_as, tmp_path):
    (tmp_path / "s.json").write_bytes(saved_as((STORED / "blur_v1.json").read_text()))
    assert str(halo.Schedule.load(tmp_path / "s.json", blur().y)) == str(scheduled().s)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[: len(text) // 2], "cut short"),
        (lambda text: "", "cut short"),
        (lambda text: "[1]", "not a schedule"),
        (lambda text: text.replace('"version": 1', '"version": 99'), "newer version"),
        (lambda text: text.replace('"inline"', '"__class__"'), "not one that halo has"),
        (lambda text: text.replace('"j_outer", 3', '"nowhere", 3'), "does not apply"),
        (lambda text: text.replace("8, 32]", "8]"), "wrong arguments"),
    ],
)
def test_a_damaged_file_says_what_is_wrong(damage, message, tmp_path):
    case = scheduled()
    case.s.save(path := tmp_path / "s.json")
    path.write_text(damage(path.read_text()))
    with pytest.raises(halo.FormatError, match=message):
        halo.Schedule.load(path, case.y)


@pytest.mark.parametrize("other", [lambda: blur(width=71).y, lambda: row_sums().y])
def test_a_file_of_another_algorithm_is_refused(other):
    with pytest.raises(halo.FormatError, match="another algorithm"):
        halo.Schedule.load(STORED / "blur_v1.json", other())


def test_a_tile_specification_becomes_directives():
    case = blur()
    case.s.tile_spec("\ufeffS_0: 4@UB, 64@UB\r\ns_1 : 8 @ ub, 32@UB  # the output")
    assert 's["y"].split("j", 32)' in str(case.s)
    assert "vector for i_inner in range(minimum(H - i_outer * 4, 4))" in case.s.loops()
    x = floats(13, 70)
    np.testing.assert_array_equal(halo.build(case.y, case.s)(x=x), case.answer(x))


def test_a_tile_specification_of_two_levels_puts_a_product_on_the_cube():
    a, b = halo.Input("a", (40, 100), "float16"), halo.Input("b", (100, 50), "float16")
    k = halo.RVar("k", 100)
    c = halo.Func("c", (40, 50))
    c[i, j] = halo.sum(a[i, k] * b[k, j], k)
    kernel = halo.build(c, halo.Schedule(c).tile_spec("S_0: 32@L1, 32@L1, 64@L1, 32@L0C, 32@L0C, 32@L0A"))
    kernel.check()
    assert "Mmad" in kernel.source


@pytest.mark.parametrize(
    "text",
    [
        "",
        "S_0: 4@UB, 8@UB S_0: 4@UB, 8@UB",
        "S_0: 4@UB",
        "S_0: 4@UB, 8@L2",
        "S_0: 4@UB, 8@UB S_7: 4@UB",
        "S_0: 4, 8",
    ],
)
def test_a_bad_tile_specification_changes_nothing(text):
    s = blur().s
    with pytest.raises(halo.FormatError):
        s.tile_spec(text)
    assert str(s) == ""


@pytest.mark.parametrize("path", [None, 3, "a\0b"])
def test_what_is_no_path_is_refused(path):
    case = blur()
    for call in (case.s.save, lambda path: halo.Schedule.load(path, case.y)):
        with pytest.raises(halo.ArgumentError, match="by its path"):
            call(path)
