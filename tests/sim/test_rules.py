"""For each rule of the chip: a correct kernel passes, and a change to one line of it is caught at the right line."""

# The table of changes reads best with one to a line.
# ruff: noqa: E501

import numpy as np
import pytest

from halo.sim import KernelFault, run
from halo.sim.driver import Launch, check_launches
from tests.sim.kernels import ALL_CORES, CUBE, CUBE_QUEUES, FLAGS, LANES, MIXED, QUEUES, SAMPLES, SCALARS

HERE = None  # The fault is on the line that was changed.

# By kind: what is wrong, the kernel, the text to change, what it becomes, and text on the line to blame.
# fmt: off
MUTATIONS = {
    "race": [
        ("no wait for a load", FLAGS, "WaitFlag<HardEvent::MTE2_V>(slot);", "", "Muls(out"),
        ("no wait for a result", FLAGS, "WaitFlag<HardEvent::V_MTE3>(slot);", "", "DataCopy(to"),
        ("one buffer under two flags", FLAGS, "inputs.Get<float>()[slot * TILE]", "inputs.Get<float>()", "DataCopy(in"),
        ("no Vector barrier", FLAGS, "PipeBarrier<PIPE_V>();", "", "Add(out"),
        ("a scalar read of a result", FLAGS, "PipeBarrier<PIPE_V>();", "out.GetValue(127);", HERE),
        ("two loads to one place", FLAGS, "SetFlag<HardEvent::MTE2_V>(slot);", "DataCopy(in[120], from, 8);", HERE),
        ("two stores to one place", FLAGS, "SetFlag<HardEvent::MTE3_V>(slot);", "DataCopy(to[i * TILE + 120], out, 8);", HERE),
        ("two loads to one place in L0", CUBE_QUEUES, "Pass(qA2, a2);", "LoadData(a2, a1, fractal);", HERE),
        ("two Fixpipes to one place", CUBE_QUEUES, "result[tile * 256]", "result[tile * 240]", HERE),
        ("a load that skips its queue", CUBE_QUEUES, "Pass(qC1, c1);", "", "DataCopy(table"),
        ("a result that skips its queue", CUBE_QUEUES, "Pass(qSums, sums);", "", "Fixpipe("),
        ("a queue that orders other pipes", QUEUES, "TQue<TPosition::VECOUT, 1>", "TQue<TPosition::VECIN, 1>", "DataCopyPad(to"),
        ("small Mmads with no barrier", CUBE, "PipeBarrier<PIPE_M>();", "", "Mmad(sums, a2[512]"),
        ("no wait for L0", CUBE, "WaitFlag<HardEvent::MTE1_M>(0);", "", "Mmad(sums, a2, b2"),
        ("Fixpipe with no flag", CUBE, "0, 1, 0, 0, 3}", "0, 1, 0, 0, 0}", HERE),
        ("rows of one load that overlap", CUBE, "{1, 32, 32, 0, 32, 32, 1, 0}", "{1, 32, 32, 0, 32, 31, 1, 0}", HERE),
        ("two cores write one place", FLAGS, "y + GetBlockIdx() * TILE * TILES", "y + GetBlockIdx() * (TILE * TILES - 1)", "DataCopy(to"),
        ("a signal on the wrong pipe", MIXED, "<2, PIPE_MTE3>(0)", "<2, PIPE_MTE2>(0)", "DataCopy(part"),
        ("a signal back that is too early", MIXED, "<2, PIPE_MTE2>(1)", "<2, PIPE_V>(1)", "DataCopy(slot"),
        ("sums that are not atomic", ALL_CORES, "SetAtomicAdd<int32_t>();", "", "DataCopy(total"),
        ("atomics of two kinds", ALL_CORES, "SetAtomicAdd<int32_t>();", "GetBlockIdx() ? SetAtomicAdd<int32_t>() : SetAtomicMax<int32_t>();", "DataCopy(total"),
        ("no barrier among cores", ALL_CORES, "SyncAll();", "PipeBarrier<PIPE_ALL>();", "DataCopy(row, total"),
        ("two cores store to one line", SCALARS, "y)[own]", "y)[own / 2]", HERE),
        ("a line left dirty", SCALARS, "DataCacheCleanAndInvalid<int32_t, CacheLine::ENTIRE_DATA_CACHE>(posts);", "posts.SetValue(own, 0);", "after = "),
        ("a line written back too late", SCALARS, "  DataCacheCleanAndInvalid<int32_t, CacheLine::SINGLE_CACHE_LINE>(posts[own]);", "", "after = "),
        ("a stale line", SCALARS, "DataCacheCleanAndInvalid<int32_t, CacheLine::ENTIRE_DATA_CACHE>(posts);", "", "after = "),
        ("operands that half overlap", LANES, "Muls(offsets, offsets,", "Muls(offsets[8], offsets,", HERE),
        ("a repeat that reads the last", FLAGS, "{1, 1, 1, 8, 8, 8}", "{1, 1, 1, 0, 0, 8}", HERE),
        ("a gather in place", LANES, "Gather(out, in,", "Gather(in, in,", HERE),
        ("a gather over its later offsets", LANES, "Gather(out, in,", "Gather(offsets[8].ReinterpretCast<float>(), in,", HERE),
        ("a selection over its later bits", FLAGS, "Add(out, out, in, 64, 2, {1, 1, 1, 8, 8, 8})", "Select(out, out.ReinterpretCast<uint8_t>(), in, in, SELMODE::VSEL_TENSOR_TENSOR_MODE, TILE)", HERE),
        ("a comparison that reads its last bits", LANES, "(bits, in, 0.0f, CMPMODE::GT, 64)", "(in.ReinterpretCast<uint8_t>(), in, 0.0f, CMPMODE::GT, 64, 2, {1, 1, 8, 0})", HERE),
        ("a cast that widens in place", LANES, "SetMaskNorm();", "Cast(in, in.ReinterpretCast<half>(), RoundMode::CAST_NONE, 40);", HERE),
    ],
    "deadlock": [
        ("a flag that nothing sets", FLAGS, "SetFlag<HardEvent::MTE2_V>(slot);", "", "WaitFlag<HardEvent::MTE2_V>"),
        ("a wait on the wrong id", FLAGS, "WaitFlag<HardEvent::V_MTE3>(slot)", "WaitFlag<HardEvent::V_MTE3>(5)", HERE),
        ("a flag never primed", FLAGS, "id < 2; ++id) SetFlag<HardEvent::V_MTE2>", "id < 1; ++id) SetFlag<HardEvent::V_MTE2>", "V_MTE2>(slot);\n    DataCopy"),
        ("no buffer left", QUEUES, "outQueue.FreeTensor(done);", "", "outQueue.AllocTensor"),
        ("a unit flag never filled", CUBE, "16, 3, false, false}", "16, 2, false, false}", "Fixpipe("),
        ("one Vector core stays silent", MIXED, "CrossCoreSetFlag<2, PIPE_MTE2>(1);", "if (GetSubBlockIdx()) CrossCoreSetFlag<2, PIPE_MTE2>(1);", "CrossCoreWaitFlag(1)"),
        ("one core misses a barrier", ALL_CORES, "SyncAll();", "if (GetBlockIdx()) SyncAll(); else return PipeBarrier<PIPE_ALL>();", HERE),
    ],
    "flag": [
        ("two sets", FLAGS, "SetFlag<HardEvent::V_MTE3>(slot);", "SetFlag<HardEvent::V_MTE3>(slot); SetFlag<HardEvent::V_MTE3>(slot);", HERE),
        ("a set that may overtake a wait", FLAGS, "SetFlag<HardEvent::V_MTE2>(slot);", "for (int j = 0; j < 2; ++j) { SetFlag<HardEvent::MTE2_V>(4); WaitFlag<HardEvent::MTE2_V>(4); }", HERE),
        ("a flag that the TPipe holds", CUBE, "PipeBarrier<PIPE_M>();", "SetFlag<HardEvent::M_MTE1>(1);", HERE),
        ("a flag left up", FLAGS, "id < 2; ++id) WaitFlag<HardEvent::MTE3_V>", "id < 1; ++id) WaitFlag<HardEvent::MTE3_V>", "SetFlag<HardEvent::MTE3_V>(slot)"),
        ("a unit flag left full", CUBE, "0, 1, 0, 0, 3}", "0, 1, 0, 0, 2}", "Mmad(sums, a2[512]"),
        ("a counter left up", ALL_CORES, "SyncAll();", "SyncAll(); CrossCoreSetFlag<0, PIPE_MTE3>(3);", HERE),
        ("id 8", FLAGS, "SetFlag<HardEvent::MTE2_V>(slot)", "SetFlag<HardEvent::MTE2_V>(8)", HERE),
        ("a ninth id", LANES, "SetMaskNorm();", "for (int j = 0; j < 9; ++j) pipe.AllocEventID<HardEvent::V_S>();", HERE),
        ("an event of the Cube's", FLAGS, "SetFlag<HardEvent::MTE2_V>(slot)", "SetFlag<HardEvent::M_FIX>(slot)", HERE),
        ("cross-core id 16", MIXED, "<2, PIPE_MTE3>(0)", "<2, PIPE_MTE3>(16)", HERE),
        ("a counter past 15", ALL_CORES, "SyncAll();", "SyncAll(); for (int j = 0; j < 16; ++j) CrossCoreSetFlag<0, PIPE_V>(3); for (int j = 0; j < 16; ++j) CrossCoreWaitFlag(3);", HERE),
    ],
    "alignment": [
        ("a Vector operand", FLAGS, "Muls(out, in, 2.0f, TILE)", "Muls(out, in[1], 2.0f, 8)", HERE),
        ("the UB side of a copy", FLAGS, "DataCopy(in, from[i * TILE], TILE)", "DataCopy(in[4], from[i * TILE], 8)", HERE),
        ("L0A", CUBE, "LoadData(a2, a1,", "LoadData(a2[16], a1,", HERE),
        ("L0C", CUBE, "Mmad(sums, a2, b2,", "Mmad(sums[128], a2, b2,", HERE),
        ("the bias table", CUBE_QUEUES, "DataCopy(table, c1,", "DataCopy(table[8], c1,", HERE),
        ("the source of Fixpipe", CUBE_QUEUES, "256], sums,", "256], sums[8],", HERE),
        ("a value with its index", FLAGS, "PipeBarrier<PIPE_V>();", "WholeReduceMax(out[1], in, 64, 1, 1, 1, 8);", HERE),
        ("the sums of blocks", FLAGS, "PipeBarrier<PIPE_V>();", "BlockReduceSum(out[4], in, 1, 64, 1, 1, 8);", HERE),
        ("a gather offset", LANES, "offsets, -4, 40", "offsets, -2, 40", "Gather("),
        ("a copy that would be cut", LANES, "DataCopy(to, out, 40)", "DataCopy(to, out, 39)", HERE),
        ("a comparison that would be cut", LANES, "CMPMODE::GT, 64", "CMPMODE::GT, 40", HERE),
    ],
    "bounds": [
        ("a read past an array", FLAGS, "from[i * TILE]", "from[i * TILE + 1]", HERE),
        ("a write before an array", FLAGS, "to[i * TILE]", "to[i * TILE - 1]", HERE),
        ("a pointer past an array", SCALARS, "y)[own]", "y)[own + 48]", HERE),
        ("a tensor never set", LANES, "to.SetGlobalBuffer((__gm__ float*)y);", "", "DataCopy(to"),
        ("past a buffer", LANES, "offsets, -4, 40", "offsets, -4, 65", HERE),
        ("a scalar past a buffer", QUEUES, "top.GetValue(0)", "top.GetValue(64)", HERE),
        ("a rounded burst", QUEUES, "pipe.InitBuffer(inQueue, 2, width * sizeof(T))", "pipe.InitBuffer(inQueue, 2, 384)", "DataCopyPad(loaded"),
        ("whole fractals", CUBE, "pipe.InitBuffer(l0c, 4096)", "pipe.InitBuffer(l0c, 30 * 32 * 4)", "Mmad(sums, a2, b2"),
        ("Brcb's eight blocks", LANES, "SetMaskNorm();", "Brcb(out[8], in, 1, {1, 8});", HERE),
        ("a gathered address", LANES, "offsets, -4, 40", "offsets, -8, 40", "Gather("),
    ],
    "capacity": [
        ("UB", QUEUES, "pipe.InitBuffer(scratch, 256)", "pipe.InitBuffer(scratch, 195000)", HERE),
        ("L0A", CUBE, "pipe.InitBuffer(l0a, 2048)", "pipe.InitBuffer(l0a, 65537)", HERE),
        ("65 buffers", QUEUES, "pipe.InitBuffer(outQueue, 2,", "pipe.InitBuffer(outQueue, 63,", HERE),
        ("data under Select's scratch", LANES, "pipe.InitBuffer(third, 256)", "pipe.InitBuffer(third, 188416)", "Select("),
    ],
    "range": [
        ("a mask", FLAGS, "in, 64, 2, {", "in, 65, 2, {", HERE),
        ("a repeat that would wrap", FLAGS, "in, 64, 2, {", "in, 64, n / 4, {", HERE),
        ("a negative count", FLAGS, "2.0f, TILE)", "2.0f, -TILE)", HERE),
        ("no bursts", LANES, "DataCopyParams{1, 5, 0, 0}", "DataCopyParams{0, 5, 0, 0}", HERE),
        ("too many bursts", LANES, "DataCopyParams{1, 5, 0, 0}", "DataCopyParams{4096, 5, 0, 0}", HERE),
        ("a constant that would wrap", LANES, "DataCopyParams{1, 5, 0, 0}", "DataCopyParams(1, 65541, 0, 0)", HERE),
        ("a constant on a later line", LANES, "DataCopy(in, from, DataCopyParams{1, 5, 0, 0});\n  PipeBarrier<PIPE_ALL>();", "DataCopy(in, from, DataCopyParams(1,\n 65541, 0, 0));", "PipeBarrier<PIPE_ALL>();\n  CompareScalar"),
        ("a gather of 256 repeats", LANES, "uint32_t>(), 0, 40)", "uint32_t>(), 0, 256 * 64)", HERE),
        ("a destination stride of 0", FLAGS, "{1, 1, 1, 8, 8, 8}", "{0, 1, 1, 8, 8, 8}", HERE),
        ("padding", QUEUES, "{false, 0, 0, 0}", "{true, 0, 9, 0}", HERE),
        ("a matrix", CUBE, "{30, 32, 16, 0, false, true}", "{30, 32, 4096, 0, false, true}", HERE),
        ("an empty buffer", LANES, "pipe.InitBuffer(fourth, 32)", "pipe.InitBuffer(fourth, 0)", HERE),
    ],
    "uninitialized": [
        ("lanes never computed", FLAGS, "2.0f, TILE)", "2.0f, TILE - 1)", "DataCopy(to"),
        ("the filler of a burst", QUEUES, "top[8], width)", "top[8], width + 1)", "GetValue(0)"),
        ("one lane of a comparison", LANES, "DataCopyParams{1, 5, 0, 0}", "DataCopyParams{1, 4, 0, 0}", "DataCopy(to"),
        ("an offset", LANES, "CreateVecIndex(offsets, -39, 40)", "CreateVecIndex(offsets, -39, 39)", "Gather("),
        ("a fractal's unused rows", CUBE, "FixpipeParamsV220{32, 30,", "FixpipeParamsV220{32, 31,", HERE),
        ("a row never loaded", CUBE, "Nd2NzParams{1, 30,", "Nd2NzParams{1, 29,", "Fixpipe("),
        ("an accumulator", CUBE, "16, 0, false, true}", "16, 0, false, false}", HERE),
        ("a bias", CUBE, "16, 0, false, true}", "16, 0, true, false}", HERE),
        ("an image", CUBE, "LoadData(a2, a1, LoadData2DParams{0, 4, 1, 0, 0, false, 0});", "static constexpr IsResetLoad3dConfig kept{false, false}; LoadData<half, kept>(a2, a1, LoadData3DParamsV2<half>());", HERE),
    ],
    "unsupported": [
        ("a type", LANES, "Muls(offsets, offsets, -4, 40)", "Div(offsets, offsets, offsets, 40)", HERE),
        ("a cast", LANES, "SetMaskNorm();", "Cast(bits, in, RoundMode::CAST_RINT, 32);", HERE),
        ("a rounding mode", LANES, "SetMaskNorm();", "Cast(offsets, in, RoundMode::CAST_NONE, 32);", HERE),
        ("an order on int32", LANES, "CompareScalar(bits, in, 0.0f,", "CompareScalar(bits, offsets, 0,", HERE),
        ("a quantisation", CUBE, "NoQuant", "F322F16", HERE),
        ("a path", CUBE, "DataCopy(a1, left, Nd", "DataCopy(a2, left, Nd", HERE),
        ("a Vector call on the Cube", CUBE, "PipeBarrier<PIPE_M>();", "Abs(sums, sums, 8);", HERE),
        ("a Cube call on a Vector core", CUBE, "KERNEL_TYPE_AIC_ONLY", "KERNEL_TYPE_AIV_ONLY", "DataCopy(a1"),
        ("a scalar barrier", FLAGS, "PipeBarrier<PIPE_V>", "PipeBarrier<PIPE_S>", HERE),
        ("a signal from the scalar unit", MIXED, "<2, PIPE_MTE3>(0)", "<2, PIPE_S>(0)", HERE),
        ("a call that is not modelled", LANES, "SetMaskNorm();", "Tanh(out, in, 40);", HERE),
        ("an intrinsic", LANES, "SetMaskNorm();", "set_mask_norm();", HERE),
        ("a signal from all pipes", MIXED, "<2, PIPE_MTE3>(0)", "<2, PIPE_ALL>(0)", HERE),
        ("a copy from UB to L1", LANES, "SetMaskNorm();", "DataCopy(LocalTensor<float>(TPosition::A1, 0, 8), in, 8);", HERE),
        ("a padded copy to L1", CUBE_QUEUES, "DataCopy(c1, offsets, 16)", "DataCopyPad(c1, offsets, DataCopyParams{1, 64, 0, 0}, {})", HERE),
    ],
    "state": [
        ("SyncAll with no MIX type", ALL_CORES, "KERNEL_TYPE_MIX_AIV_1_0", "KERNEL_TYPE_AIV_ONLY", "SyncAll"),
        ("mode 2 with no Cube core", ALL_CORES, "SyncAll();", "CrossCoreSetFlag<2, PIPE_MTE3>(0);", HERE),
        ("an empty queue", QUEUES, "inQueue.EnQue(loaded);", "", "inQueue.DeQue"),
        ("a full queue", QUEUES, "CopyIn(row);", "CopyIn(row); CopyIn(row);", "inQueue.EnQue"),
        ("a double free", QUEUES, "inQueue.FreeTensor(in);", "inQueue.FreeTensor(in); inQueue.FreeTensor(in);", HERE),
        ("a use after free", QUEUES, "Abs(out, out, width);", "inQueue.FreeTensor(in); Abs(out, in, width);", HERE),
        ("a queue with no buffers", QUEUES, "pipe.InitBuffer(outQueue, 2, width * sizeof(T));", "", "outQueue.AllocTensor"),
        ("a TBuf with no memory", QUEUES, "pipe.InitBuffer(scratch, 256);", "", "scratch.Get"),
        ("a second TPipe", QUEUES, "op.Process();", "TPipe other;", HERE),
        ("a mask in counter mode", LANES, "Abs<float, false>", "Abs<float, true>", HERE),
        ("counter mode left on", LANES, "SetMaskNorm();", "", "SetMaskCount"),
        ("atomics left on", ALL_CORES, "SetAtomicNone();", "", "SetAtomicAdd"),
        ("work in flight", FLAGS, "PipeBarrier<PIPE_ALL>();", "", "DataCopy(to"),
    ],
    "compile": [
        ("a scalar of another type", FLAGS, "2.0f, TILE)", "2, TILE)", HERE),
        ("narrowing in braces", FLAGS, "{1, 1, 1, 8, 8, 8}", "{1, 1, 1, 8, 8, n}", HERE),
        ("too few fields", FLAGS, "{1, 1, 1, 8, 8, 8}", "{1, 1, 1}", HERE),
        ("a name that the vendor lacks", FLAGS, "Muls(out", "Divs(out", HERE),
        ("a double", FLAGS, "2.0f, TILE)", "float(i * 0.1), TILE)", HERE),
        ("a product of doubles", SCALARS, "((__gm__ int32_t*)y)[own] = after - before;", "*(__gm__ double*)y *= *(__gm__ double*)lines;", HERE),
        ("a pointer that leaves GM", LANES, "(__gm__ float*)y", "(float*)y", HERE),
        ("an exception", FLAGS, "PipeBarrier<PIPE_V>();", "if (!n) throw 1;", HERE),
        ("a double literal beside a float", QUEUES, "-top.GetValue(0)", "T(top.GetValue(0) * 0.5)", HERE),
        ("unsigned to float", FLAGS, "2.0f, TILE)", "static_cast<float>(n), TILE)", HERE),
        ("float to unsigned", QUEUES, "Abs(out, out, width)", "Abs(out, out, (uint32_t)top.GetValue(0))", HERE),
        ("half arithmetic", FLAGS, "2.0f, TILE)", "float(half(i) * half(i)), TILE)", HERE),
        ("a cast of bfloat16", FLAGS, "2.0f, TILE)", "float(ToBfloat16(2.0f)), TILE)", HERE),
        ("a call of libm", FLAGS, "2.0f, TILE)", "__builtin_expf(i), TILE)", HERE),
        ("new", FLAGS, "2.0f, TILE)", "*new float(2), TILE)", HERE),
        ("a virtual function", QUEUES, "__aicore__ inline void Compute()", "__aicore__ virtual void Compute()", HERE),
        ("recursion", QUEUES, "outQueue.FreeTensor(done);", "if (row) CopyOut(row - 1); outQueue.FreeTensor(done);", HERE),
        ("a global variable", FLAGS, "const int slot = i % 2;", "static int calls; const int slot = calls++ % 2;", HERE),
        ("a global that nothing writes", FLAGS, "TILE = 128, TILES = 4;", "TILE = 128; namespace { int32_t all[] = {4}; } __aicore__ inline int32_t Tiles() { return all[0]; }\n#define TILES Tiles()", HERE),
        ("a string outside a function", FLAGS, "TILE = 128, TILES = 4;", 'TILE = 128; constexpr char all[] = "4"; __aicore__ inline int32_t Tiles(int i) { return all[i] - 48; }\n#define TILES Tiles(0)', HERE),
        ("a test of the core with parentheses", MIXED, "if ASCEND_IS_AIC {", "if (ASCEND_IS_AIC) {", HERE),
    ],
    "crash": [
        ("Trap", FLAGS, "PipeBarrier<PIPE_V>();", "Trap();", HERE),
        ("an assertion", FLAGS, "PipeBarrier<PIPE_V>();", "ASSERT(n == 0);", HERE),
        ("a bad pointer", FLAGS, "PipeBarrier<PIPE_V>();", "*(volatile int*)(uint64_t)n = 1;", HERE),
        ("a division by zero", FLAGS, "const int slot = i % 2;", "const int slot = (i + n) % (n - 1024);", HERE),
    ],
}
# fmt: on
CASES = [
    pytest.param(kind, *case[1:], id=f"{kind}: {case[0]}")
    for kind, cases in MUTATIONS.items()
    for case in cases
]


def line_with(source, text):
    assert source.count(text) == 1
    return source[: source.index(text)].count("\n") + 1


def fault_of(sample, old, new, **options):
    with pytest.raises(KernelFault) as caught:
        sample.run(sample.source.replace(old, new), **options)
    return caught.value


@pytest.mark.parametrize("name", SAMPLES)
def test_a_correct_kernel_passes_and_gives_the_right_values(name):
    result, expected, _ = SAMPLES[name].run()
    np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize(("kind", "sample", "old", "new", "blamed"), CASES)
def test_a_change_to_one_line_is_caught(kind, sample, old, new, blamed):
    line = line_with(sample.source, blamed or old)
    fault = fault_of(sample, old, new)
    assert (fault.kind, fault.line) == (kind, line), str(fault)


def test_a_barrier_among_more_blocks_than_cores_is_a_deadlock():
    ALL_CORES.run(blocks=48)
    with pytest.raises(KernelFault, match="48 of these 49 blocks") as caught:
        ALL_CORES.run(blocks=49)
    assert (caught.value.kind, caught.value.line) == ("deadlock", line_with(ALL_CORES.source, "SyncAll"))


@pytest.mark.parametrize(
    ("sample", "old", "new"),
    [
        (FLAGS, "MTE2_V>(slot)", "MTE2_V>(6 + slot)"),
        (MIXED, "Flag<2, PIPE_MTE3>(0)", "Flag<2, PIPE_MTE3>(11)"),
    ],
)
def test_a_generated_kernel_may_not_use_the_ids_that_the_vendor_keeps(sample, old, new):
    launches = [Launch("kernel", sample.make_arguments(), sample.blocks)]
    with pytest.raises(KernelFault, match=r"flag: .* the ids are 0 to (5|10)"):
        check_launches(sample.source.replace(old, new), launches)


def test_a_generated_kernel_ends_with_a_barrier_even_if_its_work_is_known_to_be_over():
    waits = "".join(
        f"SetFlag<HardEvent::{pipe}_S>(0); WaitFlag<HardEvent::{pipe}_S>(0);"
        for pipe in ("V", "MTE2", "MTE3")
    )
    source = FLAGS.source.replace("PipeBarrier<PIPE_ALL>();", waits)
    launches = [Launch("kernel", FLAGS.make_arguments(), FLAGS.blocks)]
    np.testing.assert_array_equal(*FLAGS.run(source)[:2])
    check_launches(FLAGS.source, launches)
    with pytest.raises(KernelFault, match="state: No PipeBarrier<PIPE_ALL>"):
        check_launches(source, launches)


def test_an_endless_loop_times_out_at_its_line():
    old = "PipeBarrier<PIPE_V>();"
    fault = fault_of(FLAGS, old, "for (volatile uint32_t left = n; left;) {}", timeout=0.3)
    assert (fault.kind, fault.line) == ("timeout", line_with(FLAGS.source, old))


def test_auto_sync_supplies_vector_barriers_and_charges_for_them():
    without = FLAGS.source.replace("PipeBarrier<PIPE_V>();", "")
    result, expected, assumed = FLAGS.run(without, auto_sync=True)
    np.testing.assert_array_equal(result, expected)
    assert assumed.cycles == pytest.approx(FLAGS.run()[2].cycles, rel=0.002)
    assert assumed.cycles == FLAGS.run(without, auto_sync=True, values=False)[2].cycles
    assert assumed.cycles > FLAGS.run(without, values=False)[2].cycles


@pytest.mark.parametrize(
    ("sample", "removed"), [(FLAGS, "WaitFlag<HardEvent::MTE2_V>(slot);"), (CUBE, "PipeBarrier<PIPE_M>();")]
)
def test_auto_sync_supplies_nothing_between_copies_and_vector_or_on_the_cube(sample, removed):
    assert fault_of(sample, removed, "", auto_sync=True).kind == "race"


def test_a_kernel_that_relies_on_the_compiler_races_without_it():
    with pytest.raises(KernelFault, match="race"):
        QUEUES.run(auto_sync=False)


def test_a_wait_may_be_issued_before_its_set():
    load, signal = "DataCopy(in, from[i * TILE], TILE);", "SetFlag<HardEvent::MTE2_V>(slot);"
    late = FLAGS.source.replace(load, "").replace(signal, "")
    late = late.replace(
        "SetFlag<HardEvent::MTE3_V>(slot);", f"SetFlag<HardEvent::MTE3_V>(slot); {load} {signal}"
    )
    result, expected, _ = FLAGS.run(late)
    np.testing.assert_array_equal(result, expected)


def test_a_race_names_both_accesses_the_buffer_and_the_remedy():
    message = str(fault_of(FLAGS, "WaitFlag<HardEvent::MTE2_V>(slot);", ""))
    assert "Muls on PIPE_V reads byte 0 of inputs" in message
    assert f"DataCopy at line {line_with(FLAGS.source, 'DataCopy(in')} writes it on PIPE_MTE2" in message
    assert "WaitFlag<HardEvent::MTE2_V>" in message


def test_a_deadlock_shows_what_each_pipe_waits_for():
    message = str(fault_of(FLAGS, "SetFlag<HardEvent::MTE2_V>(slot);", ""))
    for wait in (
        "PIPE_V waits for flag MTE2_V 0",
        "PIPE_MTE2 waits for flag V_MTE2 0",
        "PIPE_MTE3 waits for flag V_MTE3 0",
    ):
        assert wait in message


@pytest.mark.parametrize(("converted", "is_refused"), [("int64_t", False), ("float", True)])
def test_a_cast_is_judged_by_the_variable_in_scope_and_not_by_its_namesake(converted, is_refused):
    other = "float" if converted == "int64_t" else "int64_t"
    source = f"""#include "kernel_operator.h"
extern "C" __global__ __aicore__ void scopes(int32_t n) {{
    KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_AIV_ONLY);
    int32_t total = 0;
    {{ const {other} v = n; total += static_cast<int32_t>(v); }}
    {{ const {converted} v = n; total += static_cast<uint32_t>(v); }}
    {{ const {other} v = n; total += static_cast<int32_t>(v); }}
}}
"""
    if is_refused:
        with pytest.raises(KernelFault, match="floating and an unsigned") as caught:
            run(source, "scopes", [np.int32(3)])
        assert caught.value.line == 6
    else:
        assert run(source, "scopes", [np.int32(3)]).blocks == 1
