import halo

i, j, k, m, n = halo.vars("i j k m n")
N1 = 7
N2 = halo.dim("N2")
f5 = halo.Input(
    "f5",
    (
        (N2 - 1),
        (N1 - 7),
    ),
    "float32",
)
f6 = halo.Func(
    "f6",
    (
        (N2 - 1),
        (N1 - 7),
    ),
    "float16",
)
f6[i, j] = f5[i, j]
r7 = halo.RVar("r7", 1, (N1 - 7))
r8 = halo.RVar("r8", 1, (N2 - 1))
f6[(N2 - 1) - 1 - r8, r7] = f6[N2 - 1 - 1 - r8, r7 - 1]
r9 = halo.RVar("r9", (N2 - 1))
r10 = halo.RVar("r10", (N1 - 7))
f11 = halo.Func("f11", (), "bfloat16")
f11[()] = halo.sum(f6[r9, r10], (r9, r10))
outputs = [f11]
s = halo.Schedule(outputs)
kernel = halo.build(outputs, s)
kernel.check(N2=3)
