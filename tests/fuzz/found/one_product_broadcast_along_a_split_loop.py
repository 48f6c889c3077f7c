import halo

i, j, k, m, n = halo.vars("i j k m n")
N4 = halo.dim("N4")
N5 = halo.dim("N5")
N6 = 257
N10 = 33
N13 = halo.dim("N13")
x7 = halo.Input(
    "x7",
    (
        N4,
        N5,
        N6,
    ),
    "float16",
)
r8 = halo.RVar("r8", 1)
r9 = halo.RVar("r9", N6)
x11 = halo.Input(
    "x11",
    (
        ((N4 - 1) // 2 + 1),
        N10,
        N6,
        1,
    ),
    "float16",
)
f12 = halo.Func(
    "f12",
    (
        ((N4 - 1) // 2 + 1),
        N5,
        N10,
    ),
    "float32",
)
f12[i, j, k] = halo.sum(x7[2 * i + r8, j, r9] * x11[i, k, r9, r8], [r8, r9])
p14 = halo.Param("p14", "float32")
x15 = halo.Input("x15", (N5,), "float32")
f16 = halo.Func(
    "f16",
    (
        ((N4 - 1) // 2 + 1),
        N5,
        N13,
    ),
    "float16",
)
f16[i, j, k] = x15[j] * (p14 + f12[i, j, N10 - 1])
outputs = [f16]
s = halo.Schedule(outputs)
k_o22, k_i23 = s[f16].split(k, 32)
s[f12].inline()
kernel = halo.build(outputs, s)
kernel.check(N4=3, N5=100, N13=63, p14=3.0)
kernel.check(N4=1, N5=31, N13=7, p14=3.0)
