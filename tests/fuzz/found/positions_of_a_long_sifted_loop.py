import halo

i, j, k, m, n = halo.vars("i j k m n")
N2 = 600
N6 = 17
N10 = 100
f8 = halo.Input("f8", ((N2 - 9), N6), "float32")
f9 = halo.Func("f9", ((N2 - 9), N6), "float16")
f9[i, j] = f8[i, j]
r11 = halo.RVar("r11", N10)
x12 = halo.Input("x12", (N10,), "int32", range=(0, 591))
x13 = halo.Input("x13", (N6, N10), "float16")
f9[x12[r11], j] = f9[x12[r11], j] * 0.5 + x13[j, r11]
outputs = [f9]
s = halo.Schedule(outputs)
s[f9].store_root()
s[f9].compute_root()
i_o20, i_i21 = s[f9].split(i, None)
s[f9].reorder(j, i_o20, i_i21)
owner22 = s[f9].update(0).partition(48)
fused23 = s[f9].update(0).fuse(owner22, j)
s[f9].update(0).reorder(r11, fused23)
kernel = halo.build(outputs, s)
kernel.check()
