"""halo.sim.run as a function: its arguments, its sources, what it prints, and launches in a row."""

# Lines of Ascend C are not broken.
# ruff: noqa: E501

import struct

import numpy as np
import pytest

import halo.sim
from halo import ArgumentError
from halo.sim import KernelFault
from halo.sim.driver import Launch, Output, Scratch, run_launches
from tests.sim.kernels import CUBE, FLAGS, HEAD, QUEUES, SAMPLES, random


def entry(parameters, body, name="kernel"):
    return f'extern "C" __global__ __aicore__ void {name}({parameters}) {{\n{body}\n}}\n'


def copier(name="kernel", count="n"):
    """y = x + 1, over n floats."""
    body = f"""GlobalTensor<float> from, to; from.SetGlobalBuffer((__gm__ float*)x); to.SetGlobalBuffer((__gm__ float*)y);
      LocalTensor<float> tile(TPosition::VECCALC, 0, 64);
      DataCopy(tile, from, 64); PipeBarrier<PIPE_ALL>(); Adds(tile, tile, 1.0f, 64); PipeBarrier<PIPE_ALL>();
      DataCopyPad(to, tile, {{1, uint32_t({count} * 4), 0, 0, 0}}); PipeBarrier<PIPE_ALL>();"""
    return entry("GM_ADDR x, GM_ADDR y, int32_t n", body, name)


ADD_ONE = HEAD + copier()


def test_arrays_may_be_strided_read_only_or_the_same():
    x, y = random((64, 2)), np.zeros((64, 2), "float32")
    x.flags.writeable = False
    halo.sim.run(ADD_ONE, "kernel", [x[:, 1], y[:, 0], np.int32(64)])
    np.testing.assert_array_equal(y, np.stack([x[:, 1] + 1, np.zeros(64)], 1))
    both = np.zeros(64, "float32")
    halo.sim.run(ADD_ONE, "kernel", [both, both[:], 3])
    np.testing.assert_array_equal(both[:4], [1, 1, 1, 0])


def test_a_python_without_memfd_create_will_do(monkeypatch):
    monkeypatch.delattr("os.memfd_create", raising=False)
    y = np.zeros(64, "float32")
    assert halo.sim.run(ADD_ONE, "kernel", [np.ones(64, "float32"), y, 64]).cycles > 0
    assert (y == 2).all()


X = np.zeros(64, "float32")
SHARED = np.zeros(65, "float32")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"args": [X, X]}, "takes 3 arguments, and 2"),
        ({"args": [X, X, np.int64(1)]}, "n is a numpy.int64, and the parameter is int32_t"),
        ({"args": [X, X, np.float32(1)]}, "n is a numpy.float32"),
        ({"args": [X, X, 2**31]}, "n is 2147483648"),
        ({"args": [X, X, 2**63]}, "n does not fit in an int64_t"),
        ({"args": [X, X, X]}, "n is an array"),
        ({"args": [X, np.int64(0), 1]}, "y is a numpy.int64, and the parameter is a pointer"),
        ({"args": [[1.0], X, 1]}, "x is a list"),
        ({"args": [X.astype(">f4"), X, 1]}, "cannot read"),
        ({"args": [X, np.broadcast_to(X, (2, 64)), 1]}, "writes y, and its array is read-only"),
        ({"args": [SHARED[1:], SHARED[:-1], 1]}, "overlaps"),
        ({"args": X}, "Give a list"),
        ({"entry": "kernal"}, 'Did you mean "kernel"'),
        ({"entry": "kernel>::x; //"}, "not the name of a function"),
        ({"blocks": 0}, "blocks is 0"),
        ({"timeout": -1}, "timeout is -1"),
        ({"source": "kernel.cpp"}, "pathlib.Path"),
    ],
)
def test_a_bad_argument_is_named(changes, message):
    with pytest.raises(ArgumentError, match=message):
        halo.sim.run(**{"source": ADD_ONE, "entry": "kernel", "args": [X, X.copy(), 1]} | changes)
    assert not X.any() and not SHARED.any()


def test_half_and_bfloat16_scalars_do_not_pass_for_each_other():
    source = HEAD + entry("GM_ADDR y, half a, bfloat16_t b", "*(__gm__ float*)y = float(a) + ToFloat(b);")
    y, a, b = np.zeros(1, "float32"), np.float16(3), np.dtype("bfloat16").type(5)
    halo.sim.run(source, "kernel", [y, a, b])
    assert y[0] == 8
    for wrong in (a, b):
        with pytest.raises(ArgumentError, match=f"is a numpy.{wrong.dtype}, and the parameter is"):
            halo.sim.run(source, "kernel", [y, wrong, wrong])


def test_arrays_may_be_empty():
    empty = [np.zeros((0, 3), "float32") for _ in range(2000)]
    launches = [Launch("kernel", [each]) for each in empty]
    assert run_launches(HEAD + entry("GM_ADDR x", ""), launches).launches == len(empty)


def test_conversions_that_the_vendors_compiler_takes_are_not_refused():
    body = """__gm__ float* out = (__gm__ float*)y;
      out[0] = 1.0f / n;
      out[1] = n % 3 / 2.0f;
      out[2] = static_cast<float>(static_cast<int64_t>(n)) + float(1e-1 * 5);
      out[3] = sqrt(out[0]);"""
    y = np.zeros(4, "float32")
    halo.sim.run(HEAD + entry("GM_ADDR y, uint32_t n", body), "kernel", [y, 4])
    np.testing.assert_array_equal(y, [0.25, 0.5, 4.5, 0.5])


def test_a_fault_leaves_the_arrays_as_they_were():
    y = np.zeros(64, "float32")
    with pytest.raises(KernelFault, match="Trap"):
        halo.sim.run(ADD_ONE.replace("\n}\n", "Trap(); }"), "kernel", [X, y, 64])
    assert not y.any()


@pytest.mark.parametrize("name", SAMPLES)
def test_timing_alone_gives_the_same_cycles_and_changes_no_array(name):
    result, _, timed = SAMPLES[name].run(values=False)
    assert not result.any()
    assert timed.cycles == SAMPLES[name].run()[2].cycles


def test_timing_alone_follows_a_loop_bound_that_the_kernel_computes():
    body = """GlobalTensor<int32_t> counts; counts.SetGlobalBuffer((__gm__ int32_t*)x);
      LocalTensor<int32_t> tile(TPosition::VECCALC, 0, 8);
      DataCopy(tile, counts, 8); PipeBarrier<PIPE_ALL>(); Muls(tile, tile, 10, 8);
      for (int32_t left = tile.GetValue(0); left > 0; --left) Adds(tile, tile, 1, 8);
      PipeBarrier<PIPE_ALL>();"""
    source, counts = HEAD + entry("GM_ADDR x", body), np.full(1 << 20, 50, "int32")
    timed, full = (halo.sim.run(source, "kernel", [counts], values=values).cycles for values in (False, True))
    assert timed == full > halo.sim.run(source, "kernel", [counts * 0], values=False).cycles + 500


def test_launches_share_a_workspace_and_an_output_must_be_written_in_full():
    source, x, y, between = ADD_ONE + copier("second"), random(64), np.zeros(64, "float32"), Scratch(256)

    def run(first, second):
        launches = [
            Launch("kernel", [x, between, first]),
            Launch("second", [between, Output(y), second], label="end"),
        ]
        return run_launches(source, launches)

    assert run(64, 64).launches == 2
    np.testing.assert_array_equal(y, x + 1 + 1)
    with pytest.raises(KernelFault, match=r"(?s)undefined data to y.*byte 252.*launch 2 \(end\)"):
        run(63, 64)
    with pytest.raises(KernelFault, match=r"(?s)unwritten.*byte 252 of y"):
        run(64, 63)


def test_a_read_of_another_cores_unfinished_workspace_is_a_race_and_not_an_undefined_value():
    body = """GlobalTensor<int32_t> posts; posts.SetGlobalBuffer((__gm__ int32_t*)x);
      if (GetBlockIdx() == 0) posts.GetValue(0); else posts.SetValue(0, 1);"""
    with pytest.raises(KernelFault) as caught:
        run_launches(HEAD + entry("GM_ADDR x", body), [Launch("kernel", [Scratch(64)], blocks=2)])
    assert caught.value.kind == "race"


def test_a_timing_run_allocates_no_scratch():
    arguments = [Scratch(1 << 35), Scratch(1 << 35), np.uint32(0)]
    assert halo.sim.run(FLAGS.source, "kernel", arguments, blocks=200, values=False).blocks == 200


def test_an_operator_project_runs_from_its_folder_with_its_tiling_in_gm(tmp_path):
    folder = tmp_path / 'op "kernel" 核'
    folder.mkdir()
    (folder / "tiling.h").write_text(
        f"""#pragma once\n{HEAD}struct Tiling {{ int32_t index; float scale; }};
        __aicore__ inline void Put(GlobalTensor<DTYPE_Y>& to, int32_t index, float value) {{
          to.SetValue(index, value);
        }}"""
    )
    body = """REGISTER_TILING_DEFAULT(Tiling); GET_TILING_DATA(data, tiling);
      GlobalTensor<DTYPE_Y> to; to.SetGlobalBuffer((__gm__ DTYPE_Y*)y);
      const float scale = reinterpret_cast<__gm__ Tiling*>(tiling)->scale;
      if (TILING_KEY_IS(2)) Put(to, data.index, scale + (GetUserWorkspace(workspace) - workspace) / 1048576);"""
    launcher = "void launch(void* stream, uint8_t* p) { kernel<<<1, nullptr, stream>>>(p, p, p); }"
    main = '// \xb2\xe2\n#include "kernel_operator.h"\n#include "tiling.h"\n'
    main += entry("GM_ADDR y, GM_ADDR workspace, GM_ADDR tiling", body) + launcher
    (folder / "op.cpp").write_bytes(main.replace("\n", "\r\n").encode("latin-1"))
    y = np.zeros(4, "float16")

    def run(index):
        tiling = np.frombuffer(struct.pack("if", index, 0.5), "uint8")
        halo.sim.run(
            folder / "op.cpp",
            "kernel",
            [y, Scratch(1 << 24), tiling],
            tiling_key=2,
            defines={"DTYPE_Y": "half"},
        )

    run(2)
    np.testing.assert_array_equal(y, [0, 0, 16.5, 0])
    with pytest.raises(KernelFault, match="bounds") as caught:
        run(4)
    assert (caught.value.file, caught.value.line) == (str(folder / "tiling.h"), 6)
    (folder / "tiling.h").write_text("#error edited")
    with pytest.raises(KernelFault, match="edited"):
        run(2)


def test_a_project_chooses_its_code_by_the_types_and_formats_that_it_is_given():
    body = """struct Tiling { int32_t most; }; REGISTER_TILING_FOR_TILINGKEY("TILING_KEY_VAR == 0", Tiling);
      GET_TILING_DATA_WITH_STRUCT(Tiling, data, y);
      #if ORIG_DTYPE_Y == DT_FLOAT16 || FORMAT_Y != FORMAT_ND
      Trap();
      #endif
      *(__gm__ int32_t*)y = Std::max(Std::min(data.most, 5), 2);"""
    y, defines = np.array([9], "int32"), {"ORIG_DTYPE_Y": "DT_INT32", "FORMAT_Y": "FORMAT_ND"}
    halo.sim.run(HEAD + entry("GM_ADDR y", body), "kernel", [y], defines=defines)
    assert y[0] == 5


def test_a_file_with_its_host_program_runs_a_template_entry():
    source = """#include <iostream>
#include "acl/acl.h"
#include "kernel_operator.h"
static void before_the_kernel() { struct Log { virtual void add() {} }; }
static int runs = 0;
template <typename T, int value> __vector__ __global__ void fill(GM_ADDR y) { *(__gm__ T*)y = value; }
static bool report(const char* text) { std::cout << text << '}' << "}"; return true; }
int main() {
#if 1
  aclInit(nullptr); fill<int, 7><<<1, nullptr, nullptr>>>(nullptr);
#endif
}"""
    y = np.zeros(1, "int16")
    halo.sim.run(source, "fill<int16_t, 7>", [y])
    assert y[0] == 7


def test_the_task_type_is_inferred_where_the_kernel_states_none():
    result, expected, _ = CUBE.run(CUBE.source.replace("KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_AIC_ONLY);", ""))
    np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize(
    ("task", "cores"),
    [
        ("AIV_ONLY", {"V 0 0 1", "V 1 0 1"}),
        ("MIX_AIC_1_0", {"C 0 0 1", "C 1 0 1"}),
        ("MIX_AIC_1_1", {"C 0 0 1", "C 1 0 1", "V 0 0 1", "V 1 0 1"}),
        ("MIX_AIC_1_2", {"C 0 0 1", "C 1 0 1", "V 0 0 2", "V 1 1 2", "V 2 0 2", "V 3 1 2"}),
    ],
)
def test_each_task_type_has_its_cores_and_their_numbers(task, cores, capsys):
    body = f"""KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_{task}); ASSERT(GetBlockNum() == 2);
      printf("%s %ld %d %u\\n", g_coreType == AIC ? "C" : "V", GetBlockIdx(), GetSubBlockIdx(), GetTaskRation());"""
    halo.sim.run(HEAD + entry("", body), "kernel", [], blocks=2)
    assert sorted(capsys.readouterr().out.splitlines()) == sorted(cores)


def test_printing_shows_undefined_elements_and_survives_a_fault(capsys):
    body = """LocalTensor<half> tile(TPosition::VECCALC, 0, 16);
      Duplicate(tile, half(1.5f), 2); tile(1) = half(-2.0f);
      DumpTensor(tile, 7, 3); PRINTF("%.2f%% %x\\n", tile(0), 255); Trap();"""
    with pytest.raises(KernelFault, match="Trap"):
        halo.sim.run(HEAD + entry("", body), "kernel", [])
    first, *rest = capsys.readouterr().out.splitlines()
    assert "desc=7" in first
    assert rest == ["[1.5, -2, ?]", "1.50% ff"]


def test_printing_stops_before_it_fills_the_memory(capsys):
    halo.sim.run(HEAD + entry("", 'for (int i = 0; i < 100; ++i) printf("%1000000d", i);'), "kernel", [])
    printed = capsys.readouterr().out
    assert len(printed) < 70e6 and printed.endswith("The rest is left out.]\n")


def test_queues_bind_pools_share_and_a_pipe_can_be_reset():
    body = """GlobalTensor<float> from, to; from.SetGlobalBuffer((__gm__ float*)x); to.SetGlobalBuffer((__gm__ float*)y);
      TPipe pipe;
      for (int i = 0; i < 100; ++i) {
        TBufPool<TPosition::VECCALC> pool; TQueBind<TPosition::VECIN, TPosition::VECOUT, 1> through;
        pipe.InitBufPool(pool, 100000); pool.InitBuffer(through, 1, 32);
        LocalTensor<float> tile = through.AllocTensor<float>();
        DataCopy(tile, from[i * 8], 8); through.EnQue(tile); tile = through.DeQue<float>();
        DataCopy(to[i * 8], tile, 8); through.FreeTensor(tile);
        pipe.AllocEventID<HardEvent::V_S>(); pool.Reset(); pipe.Reset();
      }"""
    x, y = random(800), np.zeros(800, "float32")
    halo.sim.run(HEAD + entry("GM_ADDR x, GM_ADDR y", body), "kernel", [x, y], auto_sync=False)
    np.testing.assert_array_equal(y, x)


@pytest.mark.parametrize(
    "meeting",
    [
        "SyncAll(slots, work)",
        "SyncAll(slots, work, 2)",
        "IBSet(slots, work, GetBlockIdx(), 0); IBWait(slots, work, 1 - GetBlockIdx(), 0)",
    ],
)
def test_the_barriers_that_the_vendor_builds_in_gm_order_two_cores(meeting):
    body = f"""GlobalTensor<int32_t> slots, posts; slots.SetGlobalBuffer((__gm__ int32_t*)zeros); posts.SetGlobalBuffer((__gm__ int32_t*)y);
      LocalTensor<int32_t> work(TPosition::VECCALC, 0, 16), post(TPosition::VECCALC, 64, 8);
      Duplicate(post, int32_t(GetBlockIdx()), 8); PipeBarrier<PIPE_ALL>(); DataCopy(posts[GetBlockIdx() * 8], post, 8);
      {meeting};
      DataCopy(post, posts[8 - GetBlockIdx() * 8], 8); PipeBarrier<PIPE_ALL>();
      DataCopy(posts[16 + GetBlockIdx() * 8], post, 8); PipeBarrier<PIPE_ALL>();"""
    y = np.full((4, 8), 9, "int32")
    halo.sim.run(
        HEAD + entry("GM_ADDR zeros, GM_ADDR y", body), "kernel", [np.zeros(16, "int32"), y], blocks=2
    )
    np.testing.assert_array_equal(y[:, 0], [0, 1, 1, 0])


def test_mode_1_orders_the_two_vector_cores_of_a_block():
    meeting = "CrossCoreSetFlag<1, PIPE_MTE3>(4); CrossCoreWaitFlag(4);"
    body = f"""KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_MIX_AIC_1_2);
      if ASCEND_IS_AIC return;
      GlobalTensor<int32_t> posts; posts.SetGlobalBuffer((__gm__ int32_t*)y);
      LocalTensor<int32_t> post(TPosition::VECCALC, 0, 8);
      Duplicate(post, int32_t(GetBlockIdx()), 8); PipeBarrier<PIPE_ALL>(); DataCopy(posts[GetBlockIdx() * 8], post, 8);
      {meeting}
      DataCopy(post, posts[(GetBlockIdx() ^ other) * 8], 8); PipeBarrier<PIPE_ALL>();
      DataCopy(posts[32 + GetBlockIdx() * 8], post, 8); PipeBarrier<PIPE_ALL>();"""
    source, y = HEAD + entry("GM_ADDR y, int32_t other", body), np.zeros((8, 8), "int32")
    halo.sim.run(source, "kernel", [y, 1], blocks=2)
    np.testing.assert_array_equal(y[4:, 0], [1, 0, 3, 2])
    with pytest.raises(KernelFault, match="race"):
        halo.sim.run(source, "kernel", [y, 2], blocks=2)


def test_races_are_exact_to_the_byte():
    body = """GlobalTensor<uint8_t> to; to.SetGlobalBuffer(y);
      LocalTensor<uint16_t> rows(TPosition::VECCALC, 0, 1600);
      uint64_t even[] = {0x5555555555555555, 0x5555555555555555}, odd[] = {~even[0], ~even[1]};
      Duplicate(rows, uint16_t(0x0101 * GetBlockIdx()), even, 12, 1, 8);
      Duplicate(rows, uint16_t(0x0101 * GetBlockIdx()), odd, 12, 1, 8);
      PipeBarrier<PIPE_ALL>();
      DataCopyPad(to[GetBlockIdx() * 3], rows.ReinterpretCast<uint8_t>(), {90, length, 0, 9 - length, 0});
      PipeBarrier<PIPE_ALL>();"""
    source, y = HEAD + entry("GM_ADDR y, uint32_t length", body), np.full((91, 9), 9, "uint8")
    halo.sim.run(source, "kernel", [y, 3], blocks=3, auto_sync=False)
    assert (y[:90] == [0, 0, 0, 1, 1, 1, 2, 2, 2]).all() and (y[90] == 9).all()
    with pytest.raises(KernelFault, match=r"(?s)race.*byte 3 of y"):
        halo.sim.run(source, "kernel", [y, 4], blocks=3, auto_sync=False)


def test_a_race_is_still_found_after_a_long_run():
    body = """LocalTensor<float> tile(TPosition::VECCALC, 0, 4096);
      GlobalTensor<float> to; to.SetGlobalBuffer((__gm__ float*)y);
      Duplicate(tile, 1.0f, 4096); PipeBarrier<PIPE_ALL>(); DataCopy(to, tile[4088], 8);
      for (int i = 0; i < 20000; ++i) { Adds(tile[i % 500 * 8], tile[4080], 1.0f, 5); PipeBarrier<PIPE_V>(); }
      Duplicate(tile[last], 1.0f, 1); PipeBarrier<PIPE_ALL>();"""
    source = HEAD + entry("GM_ADDR y, uint32_t last", body)
    halo.sim.run(source, "kernel", [X.copy(), 4080], auto_sync=False)
    with pytest.raises(KernelFault, match="Duplicate races with DataCopy"):
        halo.sim.run(source, "kernel", [X.copy(), 4088], auto_sync=False)


def test_more_blocks_than_cores_run_in_rounds_each_with_fresh_memory():
    rows = np.array([3000, 100], "uint32").tobytes()
    x, y = random((3000, 100)), np.zeros((3000, 100), "float32")
    halo.sim.run(QUEUES.source, "kernel", [x, y, rows], blocks=1000)
    np.testing.assert_array_equal(y, x.max(1, keepdims=True) - x)
    body = "LocalTensor<float> tile(TPosition::VECCALC, 0, 8); GetBlockIdx() < 60 ? tile.SetValue(0, 1) : void(tile(0) += 1);"
    with pytest.raises(KernelFault, match=r"(?s)uninitialized.*block 60"):
        halo.sim.run(HEAD + entry("", body), "kernel", [], blocks=61)
