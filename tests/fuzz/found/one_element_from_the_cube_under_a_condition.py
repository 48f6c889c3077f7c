import halo

i, j, k, m, n = halo.vars("i j k m n")
N4 = 3
N5 = 48
N6 = 4
N9 = 129
N12 = 2
x7 = halo.Input("x7", (N4, N5, N6), "float16")
r8 = halo.RVar("r8", N6)
x10 = halo.Input("x10", (N4, N9, N6), "float16")
f11 = halo.Func("f11", (N4, N5, N9), "float32")
f11[i, j, k] = halo.sum(x7[i, j, r8] * x10[i, k, r8], [r8])
x13 = halo.Input("x13", (N12, N5, N9), "float32")
f14 = halo.Func("f14", dtype="float32")
f14[i, j, k] = halo.where(i < N4, f11[i, j, k], x13[i - N4, j, k]).astype("bfloat16")
f15 = halo.Func("f15", ((N4 + N12), N5, N9), "bfloat16")
f15[i, j, k] = halo.where(j <= k, halo.log1p(abs(f14[i, j, k])), -1)
outputs = [f15]
s = halo.Schedule(outputs)
k_o16, k_i17 = s[f15].split(k, 256)
s[f15].vectorize(k_o16, k_i17)
s[f15].parallel(i, cores=8)
s[f15].double_buffer(i, 2)
s[f14].compute_at(s[f15], j)
s[f14].reorder(k, j, i)
s[f14].vectorize(j, i)
s[f11].compute_at(s[f14], k)
j_o18, j_i19 = s[f11].split(j, 48)
k_o20, k_i21 = s[f11].split(k, 64)
r8_o22, r8_i23 = s[f11].split(r8, 20)
s[f11].reorder(i, j_o18, k_o20, r8_o22, j_i19, k_i21, r8_i23)
s[f11].tensorize(j_i19, k_i21, r8_i23)
kernel = halo.build(outputs, s, auto=False)
kernel.check()
