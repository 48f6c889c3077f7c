import halo

x, i, r = halo.Input("x", (16,), "float32"), halo.Var("i"), halo.RVar("r", 16)
y = halo.Func("y", (16,))
y[i] = x[i] - halo.max(x[r], r)
s = halo.Schedule(y)
s[y].reorder(s[y].skew(i, r, 1), i)
halo.build(y, s, auto=False).check()
