"""The clock against the published costs of single instructions, and against what must hold of any run."""

import numpy as np
import pytest

import halo
from halo import chips
from halo.sim.driver import Scratch
from tests.timing.kernels import MIB, STREAM, cycles_each, launch, profile, source, timed

ADD = """
  for (uint32_t i = 0; i < a; ++i) {
    Add(ub[b / 4], ub, ub[c / 4], uint64_t(64), 64, BinaryRepeatParams{1, 1, 1, 8, 8, 8});
    PipeBarrier<PIPE_V>();
  }
"""
# Each block reads its own `b` slabs of 32 KiB, `a` times over.
READ = """
  if (c != 0) x.SetL2CacheHint(CacheMode::CACHE_MODE_DISABLE);
  for (uint32_t i = 0; i < a * b; ++i) DataCopy(ub[i % 4 * 8192], x[(block * b + i % b) * 8192], 8192);
"""
# `a` copies of 32 rows of `b` bytes, which start `c` bytes into a line.
ROWS = """
  for (uint32_t i = 0; i < a; ++i) {
    DataCopyExtParams rows{32, b, 4096 - b, 0, 0};
    DataCopyPad(ub, x[(block * a + i) * 32 * 1024 + c / 4], rows, DataCopyPadExtParams<float>{});
  }
"""


@pytest.mark.parametrize(
    ("result", "second", "cycles"),
    [
        (0x20000, 0x10100, 86),
        (0x10000, 0x4000, 150),
        (0x4000, 0x10100, 86),
        (0x4020, 0x10100, 135),
        (0x20000, 0, 86),
    ],
    ids=["apart", "two reads in a group", "write in step", "write meets a read", "one source twice"],
)
def test_bank_conflicts_follow_from_addresses(result, second, cycles):
    assert cycles_each(ADD, result, second) == pytest.approx(cycles, rel=0.04)


@pytest.mark.parametrize(("stride", "cycles"), [(1, 1), (8, 4), (16, 8), (17, 1)])
def test_a_block_stride_costs_as_many_cycles_as_blocks_share_a_group(stride, cycles):
    body = """
      UnaryRepeatParams strides{1, uint16_t(b), 8, 1};
      for (uint32_t i = 0; i < a; ++i) Abs(ub[32768], ub, uint64_t(64), 100, strides);
    """
    assert cycles_each(body, stride) == pytest.approx(100 * cycles, rel=0.02)


def test_instructions_run_at_their_published_rates():
    body = """
      LocalTensor<half> halves = ub.ReinterpretCast<half>();
      for (uint32_t i = 0; i < a; ++i) {
        if (b == 0) Muls(ub[32768], ub, 2.0f, 200 * 64);
        if (b == 1) Exp(ub[32768], ub, 200 * 64);
        if (b == 2) Exp(halves[65536], halves, 200 * 128);
        if (b == 3) WholeReduceSum(ub[32768], ub, 64, 200, 1, 1, 8);
      }
    """
    assert [cycles_each(body, which) / 200 for which in range(4)] == pytest.approx([1, 2, 4, 7], rel=0.04)


def test_a_barrier_exposes_the_latency_that_independent_instructions_hide():
    body = """
      for (uint32_t i = 0; i < a; ++i) {
        Abs(ub[32768], ub, uint64_t(64), 16, UnaryRepeatParams{});
        if (b != 0) PipeBarrier<PIPE_V>();
      }
    """
    assert cycles_each(body, 0) == pytest.approx(16, abs=0.5)
    assert 16 + 19 <= cycles_each(body, 1) <= 16 + 25


def test_the_kernels_own_arithmetic_takes_time():
    body = """
      float total = int32_t(b);
      for (uint32_t i = 0; i < a; ++i) total = total * total + 0.25f;
      ub.SetValue(0, total);
    """
    assert cycles_each(body) == pytest.approx(6, rel=0.2)


def test_a_launch_costs_more_with_more_blocks():
    one, forty = (profile("", blocks=blocks, chip="910B4").time_us for blocks in (1, 40))
    assert 0.5 < one < 1.4
    assert 2 < forty < 2.8


def test_blocks_beyond_the_cores_run_in_rounds():
    times = [profile(ADD, 5000, 0x20000, 0x10100, blocks=blocks).time_us for blocks in (48, 49, 96)]
    assert times[1] == pytest.approx(2 * times[0], rel=0.02)
    assert times[2] == pytest.approx(times[1], rel=0.02)


@pytest.mark.parametrize(("blocks", "least", "most"), [(1, 80, 110), (48, 1400, 1600)])
def test_hbm_gives_one_core_its_own_rate_and_all_cores_a_shared_one(blocks, least, most):
    assert least < blocks * 200 * 32768 / profile(READ, 1, 200, blocks=blocks).time_us / 1e3 < most


@pytest.mark.parametrize(("slabs", "bypass", "hits"), [(48, 0, 0.75), (192, 0, 0), (48, 1, 0)])
def test_only_what_fits_l2_and_went_through_it_is_found_there(slabs, bypass, hits):
    cores = profile(READ, 4, slabs, bypass, blocks=48).cores
    found = sum(core.l2_hits for core in cores) / sum(core.l2_hits + core.l2_misses for core in cores)
    assert found == pytest.approx(hits, abs=0.01)


def test_data_that_left_l2_long_ago_is_known_when_it_comes_back():
    assert "75% of HBM traffic fetches again" in str(profile(READ, 4, 600, blocks=48))
    assert "fetches again" not in str(profile(READ, 1, 600, blocks=48))


def test_a_warm_run_and_a_second_launch_find_the_data_in_l2():
    once = launch((1, 40), 48, [Scratch(64 * MIB, warm=True), Scratch(512)])
    cold, warm = (timed(source(READ), once, warm=warm).time_us for warm in (False, True))
    assert 2.5 < cold / warm < 4
    assert timed(source(READ), once, once).time_us == pytest.approx(cold + warm, rel=0.03)


def test_writes_cost_hbm_time_only_when_they_outgrow_l2():
    small, large = (profile(STREAM, tiles, 8192, 3, blocks=48).time_us / tiles for tiles in (32, 512))
    assert 1.8 < large / small < 2.3


def test_short_and_straddling_bursts_cost_more_for_each_byte():
    aligned, short, straddling = (
        profile(ROWS, 40, length, start, blocks=48).time_us / length
        for length, start in ((512, 0), (64, 0), (512, 36))
    )
    assert short > 4 * aligned
    assert straddling > 1.8 * aligned


def test_a_second_buffer_overlaps_the_pipes():
    single, double = (profile(STREAM, 100, 2048, buffers) for buffers in (1, 3))
    assert double.time_us < 0.6 * single.time_us
    assert double.pipes["mte2"] > 0.85 > 0.7 > single.pipes["mte2"]


def test_no_core_passes_a_barrier_before_the_slowest_reaches_it():
    # Each core works on one side of the barrier only.
    body = """
      for (uint32_t side = 0; side < 2; ++side) {
        for (uint32_t i = 0; i < (block % 2 == side ? a : 0); ++i) Abs(ub[32768], ub, 6400);
        if (b != 0 && side == 0) SyncAll();
      }
    """
    free, joined = (
        profile(body, 2000, join, blocks=8, task="KERNEL_TYPE_MIX_AIV_1_0").time_us for join in (0, 1)
    )
    assert joined == pytest.approx(2 * free, rel=0.03)


@pytest.mark.parametrize("name", chips.NAMES)
def test_no_run_beats_the_roofline(name):
    chip = chips.load(name)
    for tiles, count, warm in [(1, 8192, False), (3, 64, False), (40, 8192, False), (20, 8192, True)]:
        tensors = [Scratch(4 * chip.vector_cores * tiles * count, warm=True) for _ in range(2)]
        run = timed(
            source(STREAM), launch((tiles, count, 4), chip.vector_cores, tensors), chip=name, warm=warm
        )
        rate = 4 * chip.vector_cores * tiles * count / run.time_us / 1e3
        assert rate < (chip.gm.l2_gb_s / 2 if warm else chip.gm.hbm_gb_s)


def test_the_time_is_the_same_with_values_and_without():
    x = np.arange(6 * 400 * 64, dtype="float32")
    arguments = [x, np.zeros_like(x), *np.uint32([400, 64, 2, 0])]
    checked, timed_only = (
        halo.sim.run(source(STREAM), "kernel", arguments, blocks=6, values=values) for values in (True, False)
    )
    assert checked.cycles == timed_only.cycles


def test_a_users_chip_sets_the_time(tmp_path):
    path = tmp_path / "slow.toml"
    path.write_text('version = 1\nextends = "910B2"\n[instructions.Add]\nb32_cycles = 3\n')
    assert cycles_each(ADD, 0x20000, 0x10100, chip=path) == pytest.approx(3 * 64 + 20, abs=3)
