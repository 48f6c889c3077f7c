"""sinh in float16, at a fixed size and at any size."""

import halo


def sinh(x):
    y = halo.Func("y", x.shape, x.dtype)
    point = tuple(halo.Var(name) for name in "ij"[: len(x.shape)])
    y[point] = (halo.expm1(x[point]) - halo.expm1(-x[point])) / 2  # exp would cancel near 0.
    return y


y = sinh(halo.Input("x", (8, 2048), "float16"))
s = halo.Schedule(y)
tiles, lanes = s[y].split(s[y].fuse("i", "j"), 1024)
s[y].parallel(tiles, cores=8).double_buffer(tiles).vectorize(lanes)
for name, kernel in (("by hand", halo.build(y, s)), ("automatic", halo.build(y))):
    kernel.check()
    print(f"8 x 2048, {name}: {kernel.profile().time_us:.1f} us, simulated")

y = sinh(halo.Input("x", (halo.dim("N"),), "float16"))
s = halo.Schedule(y)
tiles, lanes = s[y].split("i", 4096)
s[y].parallel(tiles).double_buffer(tiles).vectorize(lanes)
for name, kernel in (("by hand", halo.build(y, s)), ("automatic", halo.build(y))):
    for size in (0, 1, 16385):
        kernel.check(N=size)
    print(f"N = 2**22, {name}: {kernel.profile(N=2**22).time_us:.1f} us, simulated")
