import halo

M, N = halo.dims("M N")
x, p, q = halo.Input("x", (M, N), "float32"), halo.RVar("p", M), halo.RVar("q", N)
total = halo.Func("total", ())
total[()] = halo.sum(x[p, q] + 1, (p, q))
s = halo.Schedule(total)
rows, lanes = s[total].split(s[total].fuse(p, q), 32)
s[total].vectorize(s[total].split(rows, 8)[1], lanes)
halo.build(total, s, auto=False).check(M=15, N=24)
