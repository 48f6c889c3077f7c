import halo

i, j = halo.vars("i j")
x7 = halo.Input(
    "x7",
    (
        33,
        48,
    ),
    "float16",
)
r8, r9, r13 = halo.RVar("r8", 1), halo.RVar("r9", 48), halo.RVar("r13", 128)
f12 = halo.Func("f12", dtype="float32")
f12[i, j] = halo.sum(x7[i + r8, r9], [r8, r9])
x15 = halo.Input(
    "x15",
    (
        3,
        128,
    ),
    "float32",
)
f16 = halo.Func(
    "f16",
    (
        33,
        3,
    ),
    "bfloat16",
)
f16[i, j] = halo.sum(f12[i, r13] * x15[j, r13], [r13])
s = halo.Schedule(f16)
i_o17, i_i18 = s[f16].split(i, 20)
j_o19, j_i20 = s[f16].split(j, 16)
r13_o21, r13_i22 = s[f16].split(r13, 48)
s[f16].reorder(i_o17, j_o19, r13_o21, i_i18, j_i20, r13_i22)
s[f16].tensorize(i_i18, j_i20, r13_i22)
s[f12].compute_at(s[f16], j_o19)
halo.build(f16, s, auto=False).check()
