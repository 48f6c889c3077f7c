# A copy was made of a producer that is not computed at all, since the loop that reads it is empty.
import halo

i, j, k = halo.vars("i j k")
M, N, K = halo.dim("M"), halo.dim("N"), halo.dim("K")
x = halo.Input("x", (M, N), "float16")
f = halo.Func("f", dtype="float16")
f[i, j] = x[i, j]
y = halo.Func("y", (M, N, K), "float32")
y[i, j, k] = f[i, j] + k
s = halo.Schedule(y)
s[f].compute_root()
s[y].stage(f, "UB", at=j)
kernel = halo.build(y, s, auto=False)
kernel.check(M=4, N=3, K=0)
kernel.check(M=4, N=3, K=2)
