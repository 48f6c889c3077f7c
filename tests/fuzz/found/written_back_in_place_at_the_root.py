import halo

x, r = halo.Input("x", (9,), "int32"), halo.RVar("r", 1, 9)
y = halo.Func("y", inplace=x)
y[r] = y[r - 1] + y[r]
s = halo.Schedule(y)
s[y].write_back()
halo.build(y, s, auto=False).check()
