import halo

i, N = halo.Var("i"), halo.dim("N")
tap, r = halo.RVar("tap", 2), halo.RVar("r", N)
x, wanted = halo.Input("x", (9, N), "float16"), halo.Input("wanted", (N,), "bool")
y = halo.Func("y", (8,), "float32")
y[i] = halo.sum(halo.where(wanted[r], x[i + tap, r], 2).astype("bfloat16"), (tap, r))
s = halo.Schedule(y)
rows, row = s[y].split(i, 2)
pieces, piece = s[y].split(r, 2816)
s[y].reorder(rows, pieces, row, tap, piece).vectorize(row, tap, piece)
kernel = halo.build(y, s, auto=False)
for size in (3, 256, 2817):
    kernel.check(N=size)
