import halo

i, j, k, m, n = halo.vars("i j k m n")
N6 = 2
N7 = 3
N8 = halo.dim("N8")
N9 = 3
N10 = 3
N17 = halo.dim("N17")
N19 = 100
r11 = halo.RVar("r11", 2)
r12 = halo.RVar("r12", 2)
r13 = halo.RVar("r13", N7)
x14 = halo.Input(
    "x14",
    (
        N6,
        N7,
        N9,
        N10,
    ),
    "float16",
)
f16 = halo.Func("f16", dtype="bfloat16")
f16[i, m, j, k] = halo.sum(halo.pad(x14)[i, r13, 2 * j + 2 * r11 - 1, 2 * k + 2 * r12 - 1], [r11, r12, r13])
x18 = halo.Input(
    "x18",
    (
        N6,
        N17,
    ),
    "int32",
    range=(-2, 34),
)
x20 = halo.Input(
    "x20",
    (
        N6,
        N19,
    ),
    "int64",
    range=(0, 2),
)
f23 = halo.Func(
    "f23",
    (
        N6,
        N17,
        N19,
        ((N10 + 1) // 2),
    ),
    "bfloat16",
)
f23[i, j, k, m] = f16[i, halo.clip(x18[i, j], 0, N8 - 1), x20[i, k], m]
outputs = [f23]
s = halo.Schedule(outputs)
kernel = halo.build(outputs, s)
kernel.check(N8=3, N17=3)
