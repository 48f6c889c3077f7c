import halo

i, j = halo.vars("i j")
r, k = halo.RVar("r", halo.dim("N")), halo.RVar("k", 20)
x, w = halo.Input("x", (5, 20, halo.dim("N")), "float32"), halo.Input("w", (20, 7), "float32")
total, y = halo.Func("total"), halo.Func("y", (5, 7))
total[i, j] = halo.sum(x[i, j, r], r)
y[i, j] = halo.sum(total[i, k] * w[k, j], k)
s = halo.Schedule(y)
outer, inner = s[y].split(k, 16)
s[y].reorder(outer, i, j, inner).tensorize(i, j, inner)
steps, lanes = s[total].compute_at(y, outer).split(r, 8)
s[total].reorder(steps, i, j, lanes).vectorize(i, j, lanes)
halo.build(y, s, auto=False).check(N=20)
