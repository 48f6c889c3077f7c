import halo

i, j, k, m, n = halo.vars("i j k m n")
N1 = 3
N2 = 3
N3 = 17
N4 = 2
N9 = 3
x5 = halo.Input(
    "x5",
    (
        N3,
        N2,
        N1,
        N4,
    ),
    "float16",
)
r6 = halo.RVar("r6", N3)
r7 = halo.RVar("r7", N1)
r8 = halo.RVar("r8", N4)
f10 = halo.Func(
    "f10",
    (
        N2,
        N9,
    ),
    "float32",
)
f10[i, j] = halo.sum(halo.where((r7 + i) % 2 == 0, x5[r6, i, r7, r8], -1), (r6, r7, r8))
outputs = [f10]
s = halo.Schedule(outputs)
s[f10].reorder(r7, j, i, r8, r6)
r6_o11, r6_i12 = s[f10].split(r6, 5)
s[f10].vectorize(r8, r6_o11, r6_i12)
kernel = halo.build(outputs, s)
kernel.check()
