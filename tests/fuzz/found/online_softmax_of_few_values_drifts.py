import halo

x, r = halo.Input("x", (22_500,), "float32"), halo.RVar("r", 22_500)


def merge(a, b):
    top = halo.maximum(a[0], b[0])
    return top, halo.exp(a[0] - top) * a[1] + halo.exp(b[0] - top) * b[1]


y = halo.Func("y", ())
y[()] = halo.reduce(merge, (-1e30, 0.0), (halo.rint(x[r]), 1.0), r)[1]
halo.build(y, auto=False).check()
