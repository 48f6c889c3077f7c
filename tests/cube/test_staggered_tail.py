import halo


def test_a_staggered_sum_may_end_on_any_piece_although_the_last_is_short():
    a, b = halo.Input("a", (768, 224), "float16"), halo.Input("b", (224, 256), "float16")
    (i, j), k = halo.vars("i j"), halo.RVar("k", 224)
    c = halo.Func("c", (768, 256), "float16")
    c[i, j] = halo.sum(a[i, k] * b[k, j], k)
    s = halo.Schedule(c)
    io, jo, ii, ji = s[c].tile(i, j, 128, 256)  # One accumulator fills L0C, so unit flags order it.
    piece, rest = s[c].split(k, 96)
    step, ki = s[c].split(rest, 32)
    s[c].reorder(io, jo, piece, step, ii, ji, ki).parallel(io, jo, cores=3).tensorize(ii, ji, ki)
    s[c].stage(a, "L1", at=piece).stage(b, "L1", at=piece).stagger(piece).double_buffer(jo)
    assert halo.build(c, s).check().elements == 768 * 256
