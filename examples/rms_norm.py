"""RMSNorm with a run-time number of tokens: scheduled by hand and automatically, checked, and timed."""

import halo

T = halo.dim("T")
x = halo.Input("x", (T, 4096), "bfloat16")
g = halo.Input("g", (4096,), "bfloat16")
eps = halo.Param("eps", "float32")
t, d = halo.vars("t d")
r = halo.RVar("r", 4096)

ms = halo.Func("ms")
ms[t] = halo.sum(x[t, r] * x[t, r], r) / 4096
y = halo.Func("y", x.shape, "bfloat16")
y[t, d] = x[t, d] / halo.sqrt(ms[t] + eps) * g[d]

s = halo.Schedule(y)
rows, row = s[y].split(t, 2)
s[y].parallel(rows).double_buffer(rows).vectorize(d)
s[ms].compute_at(y, rows)

kernel = halo.build(y, s)
print(kernel.source)
for tokens in (0, 1, 77):
    kernel.check(T=tokens, eps=1e-6)
print("The values are right at 0, 1 and 77 tokens.\n")
print(kernel.profile(T=8192, eps=1e-6))

automatic = halo.build(y, typical={"T": [1, 8192]})
automatic.check(T=77, eps=1e-6)
print(f"\nWith no schedule: {automatic.profile(T=8192, eps=1e-6).time_us:.1f} us, simulated.")
print(automatic.explain())
