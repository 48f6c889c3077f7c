"""Softmax over rows of 1000. A tile of rows is read once, and all three passes over it stay on chip."""

import halo

x = halo.Input("x", (halo.dim("rows"), 1000), "float32")
i, j = halo.vars("i j")
r = halo.RVar("r", 1000)
top, e, total = halo.Func("top"), halo.Func("e"), halo.Func("total")
top[i] = halo.max(x[i, r], r)
e[i, j] = halo.exp(x[i, j] - top[i])
total[i] = halo.sum(e[i, r], r)
y = halo.Func("y", x.shape)
y[i, j] = e[i, j] / total[i]

s = halo.Schedule(y)
tiles, row = s[y].split(i, 8)
s[y].parallel(tiles).double_buffer(tiles).vectorize(row, j).stage(x, "UB", at=tiles)
for stage in (s[top], s[e], s[total]):
    stage.compute_at(y, tiles).vectorize(*stage.loops)
print(s.loops())

for name, kernel in (("by hand", halo.build(y, s)), ("automatic", halo.build(y))):
    kernel.check(rows=77)
    print(f"{name}: {kernel.profile(rows=4096).time_us:.1f} us for 4096 rows, simulated")
