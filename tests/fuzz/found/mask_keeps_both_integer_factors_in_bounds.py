import halo

a, b = halo.Input("a", (256, 256), "int8"), halo.Input("b", (200, 256), "int8")
(i, j), k = halo.vars("i j"), halo.RVar("k", 256)
c = halo.Func("c", (200, 256))
c[i, j] = halo.sum(halo.where(k <= i, a[i, k] * b[k, j], 0), k)
halo.build(c).check()
