import halo

i, j = halo.vars("i j")
M, N = halo.dims("M N")
x, w, r = halo.Input("x", (M, 5), "float32"), halo.Input("w", (N,), "float32"), halo.RVar("r", 5)
y = halo.Func("y", (M, N))
y[i, j] = halo.sum(x[i, r], r) * w[j]
s = halo.Schedule(y)
s[y].reorder(r, i, j)
halo.build(y, s, auto=False).check(M=3, N=4)
