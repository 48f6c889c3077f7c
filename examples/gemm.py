"""A float16 GEMM on the Cube, tiled through L1, L0A, L0B and L0C, for any M, N and K."""

import halo

M, N, K = halo.dims("M N K")
a = halo.Input("a", (M, K), "float16")
b = halo.Input("b", (K, N), "float16")
i, j = halo.vars("i j")
k = halo.RVar("k", K)
c = halo.Func("c", (M, N), "float16")
c[i, j] = halo.sum(a[i, k] * b[k, j], k)

s = halo.Schedule(c)
io, jo, ii, ji = s[c].tile(i, j, 128, 256)
k1, rest = s[c].split(k, 256)
k0, ki = s[c].split(rest, 64)
s[c].reorder(io, jo, k1, k0, ii, ji, ki).parallel(io, jo).tensorize(ii, ji, ki)
s[c].stage(a, "L1", at=k1).stage(b, "L1", at=k1).double_buffer(k1)
s[c].stage(a, "L0A", at=k0).stage(b, "L0B", at=k0).double_buffer(k0)

large = {"M": 1024, "N": 1024, "K": 1024}
for name, kernel in (("by hand", halo.build(c, s)), ("automatic", halo.build(c, typical=large))):
    kernel.check(M=333, N=777, K=555)
    kernel.check(**large)
    print(f"{name}: {kernel.profile(**large).time_us:.1f} us at 1024^3, simulated")
