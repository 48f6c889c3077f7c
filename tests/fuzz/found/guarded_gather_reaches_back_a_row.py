import halo

i, j, k = halo.vars("i j k")
x = halo.Input("x", (33, 63, 15), "float16")
f = halo.Func("f", (31, 63, 13), "float16")
f[i, j, k] = halo.pad(x)[i + 2, j - 1, k + 2] + halo.pad(x)[i + 1, j, k + 1]
s = halo.Schedule(f)
s[f].pack(x, [(1, 3), 0, 2, 1])
s[f].reorder(i, k, j).vectorize(j)
halo.build(f, s, auto=False).check()
