import halo

x, r = halo.Input("x", (33,), "int32"), halo.RVar("r", 33)
f = halo.Func("f", ())
f[()] = halo.sum(x[r], r)
s = halo.Schedule(f)
outer, inner = s[f].split(r, 7)
first = s[f].rfactor(outer)
outer, inner = s[first].split(inner, 256)
second = s[first].rfactor(outer)
s[second].rfactor(s[second].split(inner, 8)[1])
halo.build(f, s, auto=False).check()
