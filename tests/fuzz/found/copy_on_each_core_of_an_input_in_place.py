import halo

x, i = halo.Input("x", (64,), "float32"), halo.Var("i")
y = halo.Func("y", inplace=x)
y[i] = x[i] + 1
s = halo.Schedule(y)
outer, inner = s[y].update(0).split(i, 8)
s[y].update(0).parallel(outer).vectorize(inner).stage(x, "UB")
halo.build(y, s).check()
