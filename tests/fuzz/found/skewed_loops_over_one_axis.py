import halo

x, r = halo.Input("x", (124,), "int32"), halo.RVar("r", 124)
y = halo.Func("y", ())
y[()] = halo.min(x[r], r)
s = halo.Schedule(y)
outer, inner = s[y].split(r, 7)
first = s[y].rfactor(inner)
_, middle = s[first].split(outer, 17)
s[s[first].rfactor(middle)].skew(inner, middle, 1)
halo.build(y, s).check()
