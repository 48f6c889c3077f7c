import halo

x, limit = halo.Input("x", halo.dims("H W"), "float32"), halo.Input("limit", (), "float32")
y = halo.Func("y", (halo.dim("N"),), "bfloat16")
y[halo.Var("i")] = x[0, 0] >= limit[()].astype("float16")
halo.build(y).check(H=3, W=3, N=3)
