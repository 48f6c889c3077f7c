"""The calls that the vendor's headers build from others, and the rarer instructions."""

# Lines of Ascend C are not broken.
# ruff: noqa: E501

import numpy as np
import pytest

import halo
from halo.sim import KernelFault, run
from tests.sim.kernels import HEAD, in_ub, random, whole
from tests.sim.test_cube_values import load_a, load_b_as_nk, mmad, on_cube, store


def on_vector(body, x, y, blocks=1, before=""):
    """Runs `body` with a live TPipe and two arrays of int32, which it knows as `from` and `to`."""
    source = f"""{HEAD}{before}
extern "C" __global__ __aicore__ void kernel(GM_ADDR x, GM_ADDR y) {{
  TPipe pipe;
  GlobalTensor<int32_t> from, to;
  from.SetGlobalBuffer((__gm__ int32_t*)x); to.SetGlobalBuffer((__gm__ int32_t*)y);
  TBuf<> buffer; pipe.InitBuffer(buffer, 4096);
  LocalTensor<int32_t> row = buffer.Get<int32_t>();
  {body}
}}"""
    run(source, "kernel", [x, y], blocks)
    return y


def test_operators_cover_the_whole_tensor():
    x, y = random(64), random(64, seed=1)
    body = "z = x * y; z = z - x; auto bits = spare[0]; bits = x < y; Select(z, bits, z, x, SELMODE::VSEL_TENSOR_TENSOR_MODE, 64);"
    np.testing.assert_array_equal(in_ub(body, x=x, y=y, z=x), np.where(x < y, x * y - x, x))


def test_a_mask_may_be_one_word_for_32_bits_and_a_literal_zero_for_a_reduction():
    x = whole(64, "float32")
    body = """uint64_t odd[1] = {0xa}; Abs(z, x, odd, 1, {1, 1, 8, 8});
      SetVectorMask<float>(4); WholeReduceSum<float, false>(z[4], x, 0, 1, 1, 1, 8);"""
    z = in_ub(body, x=x, y=x, z=np.zeros(8, "float32"))
    np.testing.assert_array_equal(z, [0, abs(x[1]), 0, abs(x[3]), x[:4].sum(), 0, 0, 0])


def test_cast_deq_scales_saturates_and_fills_half_of_each_block():
    x = (random(32, "int16") >> 6).reshape(2, 16)
    body = """SetDeqScale(0.5f, 3, true); CastDeq<int8_t, int16_t, false, false>(z, x, 32);
      VdeqInfo info; for (int i = 0; i < 16; ++i) info.vdeqScale[i] = 0.125f * i, info.vdeqSignMode[i] = true;
      SetDeqScale(spare.ReinterpretCast<uint64_t>(), info); CastDeq(z, x, 32);"""
    halves = np.hstack([np.rint(x * 0.5) + 3, np.rint(x * 0.125 * np.arange(16))])
    np.testing.assert_array_equal(in_ub(body, x=x, y=x, z=np.zeros((2, 32), "int8")), halves.clip(-128, 127))


def test_images_are_transposed_to_channels_last_and_back():
    x = random((2, 3, 2, 8), "int16")
    call = "Transpose({}, spare, TransposeParamsExt(2, 3, 2, 8, TransposeType::TRANSPOSE_{}));".format
    last = in_ub(call("z, x", "NCHW2NHWC"), x=x, y=x, z=x.reshape(2, 2, 8, 3))
    np.testing.assert_array_equal(last, x.transpose(0, 2, 3, 1))
    np.testing.assert_array_equal(in_ub(call("z, x", "NHWC2NCHW"), x=last, y=x, z=x * 0), x)
    with pytest.raises(KernelFault, match="race"):
        in_ub(call("z, z", "NCHW2NHWC"), x=x, y=x, z=x)


def test_a_transpose_may_keep_its_addresses_in_ub():
    x = random((16, 16), "int16")
    body = """auto to = spare.ReinterpretCast<uint64_t>(), from = to[16];
      for (int i = 0; i < 16; ++i) to.SetValue(i, z[16 * i].GetPhyAddr()), from.SetValue(i, x[16 * i].GetPhyAddr());
      TransDataTo5HD<int16_t>(to, from, {});"""
    np.testing.assert_array_equal(in_ub(body, x=x, y=x, z=x), x.T)


@pytest.mark.parametrize("runs", [5, 19])  # A last group of one list, and one of three.
def test_a_full_sort_gives_the_indices_in_falling_order(runs):
    x, indices = random(32 * runs), np.arange(32 * runs, dtype="uint32")
    body = f"""auto records = spare.ReinterpretCast<float>(), work = records[2048]; LocalTensor<float> scores;
      Concat(scores, x, work, {runs}); Sort<float, true>(records, scores, y, work, {runs}); Extract(x, z, records, {runs});"""
    np.testing.assert_array_equal(in_ub(body, x=x, y=indices, z=indices), np.argsort(-x, kind="stable"))


def test_sliced_copies_take_and_place_pieces_of_rows():
    x = random((3, 40), "int32")
    body = """SliceInfo apart[] = {{3, 23, 5, 1, 40}, {0, 2, 1, 1, 3}}, dense[] = {{0, 15, 0, 1, 16}, {0, 1, 0, 1, 2}};
      DataCopy(row, from, dense, apart, 2); PipeBarrier<PIPE_ALL>(); DataCopy(to, row, apart, dense, 2);"""
    expected, pieces = np.zeros_like(x), np.ix_([0, 2], np.r_[3:11, 16:24])
    expected[pieces] = x[pieces]
    np.testing.assert_array_equal(on_vector(body, x, np.zeros_like(x)), expected)


def test_gm_is_filled_from_spare_ub_and_a_tensor_is_spilled_there():
    x, y = random(8, "int32"), np.zeros(5000, "int32")
    body = """InitOutput(to, 4999, 7); PipeBarrier<PIPE_ALL>(); pipe.InitSpmBuffer(to, 64);
      DataCopy(row, from, 8); pipe.WriteSpmBuffer(row, 8, 8); pipe.ReadSpmBuffer(row[8], {1, 1, 0, 0}, 8); DataCopy(to, row[8], 8);"""
    np.testing.assert_array_equal(on_vector(body, x, y), np.r_[x, x, [7] * 4983, 0])


def test_a_pool_of_the_kernels_own_places_its_buffers():
    pool = """struct Stack {
      template <class Que> __aicore__ void Push(Que& que, uint8_t count, uint32_t bytes) {
        que.InitStartBufHandle(GetBufHandle(0), count, bytes);
        for (int i = 0; i < count; ++i) que.InitBufHandle(this, i, GetBufHandle(0), GetCurAddr() + i * bytes, bytes);
        SetCurAddr(GetCurAddr() + count * bytes);
      }
      EXTERN_IMPL_BUFPOOL(Stack, TPosition::VECCALC, 4);
    };"""
    body = """Stack stack; TQue<TPosition::VECIN, 1> que; TBuf<> last;
      pipe.InitBufPool(stack, 256); stack.Push(que, 2, 64); stack.Push(last, 1, 128);
      to.SetValue(0, que.AllocTensor<half>().GetPhyAddr()); to.SetValue(1, last.Get<half>().GetPhyAddr());"""
    y = np.zeros(2, "int32")
    np.testing.assert_array_equal(on_vector(body, None, y, before=pool), [4096, 4096 + 128])
    with pytest.raises(KernelFault, match="capacity"):
        on_vector(body.replace("256", "224"), None, y, before=pool)


def test_blocks_take_turns_in_order_and_race_without_the_wait():
    body = """InitDetermineComputeWorkspace(from, row);
      for (int round = 0; round < 2; ++round) {
        WaitPreBlock(from, row);
        DataCopy(row[64], to, 8); PipeBarrier<PIPE_ALL>();
        row.SetValue(64, row.GetValue(64) * 10 + block_idx + 1); DataCopy(to, row[64], 8);
        NotifyNextBlock(from, row);
      }"""
    slots = np.zeros(24, "int32")
    assert on_vector(body, slots, np.zeros(8, "int32"), blocks=3)[0] == 123123
    with pytest.raises(KernelFault, match="race"):
        on_vector(body.replace("WaitPreBlock(from, row);", ""), slots, np.zeros(8, "int32"), blocks=3)


def test_a_group_barrier_holds_its_waiters_for_all_arrivers():
    body = """GroupBarrier<PipeMode::MTE3_MODE> barrier(x, 2, 1);
      if (block_idx > 0) {
        Duplicate(row, int32_t(block_idx), 8); PipeBarrier<PIPE_ALL>(); DataCopy(to[block_idx * 8], row, 8);
        barrier.Arrive(block_idx - 1);
      } else {
        barrier.Wait(0); DataCopy(row, to[12], 8); PipeBarrier<PIPE_ALL>(); DataCopy(to, row, 8);
      }"""
    y = on_vector(body, np.zeros(256, "int32"), np.zeros(24, "int32"), blocks=3)
    np.testing.assert_array_equal(y[:8], [1] * 4 + [2] * 4)


def test_a_list_of_arrays_is_a_list_of_tensors():
    arrays = [random((2, 4), "int32"), random((3, 8), "int32", 1)]
    first = arrays[0].copy()
    body = """ListTensorDesc list(x); TensorDesc<int32_t> last; uint64_t shape[2]; last.SetShapeAddr(shape);
      list.GetDesc(last, list.GetSize() - 1); to.SetValue(0, last.GetShape(0)); to.SetValue(1, last.GetShape(1));
      from.SetGlobalBuffer(list.GetDataPtr<int32_t>(0));
      DataCopy(row, from, 8); PipeBarrier<PIPE_ALL>(); DataCopy(last.GetDataObj(), row, 8);"""
    np.testing.assert_array_equal(on_vector(body, arrays, np.zeros(2, "int32")), [3, 8])
    np.testing.assert_array_equal(arrays[1][0], first.ravel())
    with pytest.raises(KernelFault, match=r"runs outside x\[0\]"):
        on_vector(body, [first[:1], arrays[1]], np.zeros(2, "int32"))
    with pytest.raises(halo.ArgumentError, match="differ in rank"):
        on_vector(body, [first, first[0]], np.zeros(2, "int32"))


def test_a_sparse_product_takes_two_of_every_four():
    a, kept = whole((16, 128), "int8"), whole((16, 64), "int8", 1)
    places = np.sort(np.random.default_rng(0).random((16, 32, 4)).argsort()[..., :2])
    b = np.zeros((16, 32, 4), "int32")
    np.put_along_axis(b, places, kept.reshape(16, 32, 2), axis=2)
    in_fractals = (places - [0, 1]).reshape(16, 2, 8, 4).transpose(1, 0, 2, 3)
    indices = (in_fractals << [0, 2, 4, 6]).sum(-1).astype("uint8", order="C")
    body = [
        *load_a(16, 128, 32),
        load_b_as_nk(16, 64, 32)[0],
        "DataCopy(extra1, extra, 256)",
        "LoadDataWithSparse(b2, b1, extra1, LoadData2DParams{0, 2, 0, 0, 0, false, 0})",
        mmad(16, 16, 128).replace("Mmad(", "MmadWithSparse("),
        store(16, 16),
    ]
    c = on_cube(body, a, kept, np.zeros((16, 16), "int32"), indices)
    np.testing.assert_array_equal(c, a @ b.reshape(16, 128).T)


def test_a_3d_load_wraps_at_the_boundary():
    a, b = whole((48, 16), "float16"), whole((16, 16), "float16", 1)
    body = [
        load_a(48, 16, 16)[0],
        *load_b_as_nk(16, 16, 16),
        "SetFmatrix(48, 1, noPads, FmatrixMode::FMATRIX_LEFT); SetLoadDataBoundary(1024)",
        "LoadData3DParamsV2Pro p; p.channelSize = 16; p.extConfig = 48 << 16 | 16; LoadData(a2, a1, p)",
        mmad(48, 16, 16),
        store(48, 16),
    ]
    c = on_cube(body, a, b, np.zeros((48, 16), "float32"))
    np.testing.assert_array_equal(c, a[np.arange(48) % 32].astype("float32") @ b.T)
