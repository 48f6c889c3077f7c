import halo

i, j = halo.vars("i j")
x, w = halo.Input("x", (3, 5), "float16"), halo.Input("w", (5, 3), "float16")
doubled = halo.Func("doubled", inplace=x)
doubled[i, j] = doubled[i, j] * 2
k = halo.RVar("k", 5)
y = halo.Func("y", (3, 3))
y[i, j] = halo.sum(doubled[i, k] * w[k, j], k)
halo.build([doubled, y]).check()
