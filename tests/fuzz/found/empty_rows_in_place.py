import halo

i, j, k, m, n = halo.vars("i j k m n")
N1 = 0
N2 = 4
N8 = 1
x3 = halo.Input(
    "x3",
    (
        N1,
        N2,
    ),
    "int16",
)
f4 = halo.Func("f4", inplace=x3)
f4[i, j] = (x3[i, j] // 4) * (-f4[i, j])
r5 = halo.RVar("r5", 1, N2)
r6 = halo.RVar("r6", 1, N1)
x7 = halo.Input(
    "x7",
    (
        N2,
        N1,
    ),
    "float16",
)
f4[N1 - 1 - r6, r5] = halo.minimum(
    halo.maximum(f4[N1 - 1 - r6, r5 - 1], f4[N1 - r6, r5]), x7[r5, r6].astype("int32")
)
x9 = halo.Input(
    "x9",
    (
        N1,
        N2,
    ),
    "float16",
)
f10 = halo.Func(
    "f10",
    (
        N1,
        N2,
        N8,
    ),
    "bfloat16",
)
f10[i, j, k] = halo.maximum(
    ((f4[i, j].astype("int32") // x7[j, i].astype("int16").astype("int8")) >> (x9[i, j].astype("int8") & 7)),
    f4[i, j],
)
f11 = halo.Func(
    "f11",
    (
        N1,
        N2,
        N8,
    ),
    "float16",
)
f11[i, j, k] = (f10[i, j, k] * 3).astype("bfloat16").astype("bfloat16") + j.astype("float16")
outputs = [f4, f11]
s = halo.Schedule(outputs)
kernel = halo.build(outputs, s)
kernel.check()
