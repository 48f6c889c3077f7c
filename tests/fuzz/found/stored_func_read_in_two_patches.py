import halo

i, j, k, m, n = halo.vars("i j k m n")
N2 = 48
N5 = 17
N7 = 9
f11 = halo.Input(
    "f11",
    (
        N5,
        N7,
        N2,
    ),
    "int64",
)
f12 = halo.Func(
    "f12",
    (
        (N5 - 2),
        (N7 - 1),
        N2,
    ),
    "int32",
)
f12[i, j, k] = i.astype("int32") // halo.maximum(f11[i, j, k], f11[i + 2, j + 1, k]).astype("int8")
f13 = halo.Func(
    "f13",
    (
        (N7 - 1),
        N2,
        (N5 - 2),
    ),
    "int64",
)
f13[j, k, i] = halo.maximum(f12[i, (j - 3) % (N7 - 1), k], f12[i, j, k])
outputs = [f13]
s = halo.Schedule(outputs)
skewed14 = s[f13].skew(k, i, 1)
s[f13].reorder(j, skewed14, k)
skewed14_o15, skewed14_i16 = s[f13].split(skewed14, 64)
s[f12].store_root()
s[f12].compute_at(s[f13], skewed14_o15)
kernel = halo.build(outputs, s)
kernel.check()
