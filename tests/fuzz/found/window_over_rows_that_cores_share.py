import halo

i, j, k, m, n = halo.vars("i j k m n")
N1 = 16
N2 = 32
N3 = 17
N9 = 100
x4 = halo.Input(
    "x4",
    (
        N1,
        N2,
        N3,
    ),
    "int16",
)
f5 = halo.Func(
    "f5",
    (
        N1,
        N2,
        N3,
    ),
    "int16",
)
f5[i, j, k] = x4[i, j, k]
f5[i, j, k] = f5[i, j, k]
r10 = halo.RVar("r10", N9)
x11 = halo.Input("x11", (N9,), "int32", range=(0, 32))
x12 = halo.Input("x12", (N1,), "float32")
f5[i, x11[r10], k] = f5[i, x11[r10], k] * 3 - x12[i].astype("int64")
outputs = [f5]
s = halo.Schedule(outputs)
fused23 = s[f5].update(1).fuse(i, k)
kernel = halo.build(outputs, s)
kernel.check()
