import halo

(i, j), r = halo.vars("i j"), halo.RVar("r", 17)
ids, x = halo.Input("ids", (17,), "int32", range=(0, 3)), halo.Input("x", (17,), "float16")
y = halo.Func("y", (3, 6), "int32")
y[i, j] = 0
y[ids[r], j] = x[r]
s = halo.Schedule(y)
update = s[y].update(0)
update.split(update.skew(*update.split(r, None), 2), 8)
halo.build(y, s, auto=False).check()
