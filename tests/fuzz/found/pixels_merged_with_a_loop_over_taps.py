import halo

n, m, h, w = halo.vars("n m h w")
r, s, c = halo.RVar("r", 3), halo.RVar("s", 3), halo.RVar("c", 9)
x, k = halo.Input("x", (2, 9, 5, 2), "float32"), halo.Input("k", (3, 9, 3, 3), "float32")
y = halo.Func("y", (2, 3, 5, 2), "float16")
y[n, m, h, w] = halo.sum(halo.pad(x)[n, c, h + 2 * r - 1, w + 2 * s - 1] * k[m, c, r, s], [r, s, c])
halo.build(y, halo.Schedule(y)).check()
