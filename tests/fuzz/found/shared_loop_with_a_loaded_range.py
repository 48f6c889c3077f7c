import halo

i, j = halo.vars("i j")
x, ends = halo.Input("x", (3, 3), "float32"), halo.Input("ends", (3,), "int32", range=(0, 4))
r = halo.RVar("r", ends[i])
least, shifted, longer = halo.Func("least", (3,)), halo.Func("shifted", (3, 2)), halo.Func("longer", (9, 2))
least[i] = halo.min(x[i, r], r)
shifted[i, j] = x[i, j + 1]
longer[i, j] = x[0, j]
for staged in (False, True):
    s = halo.Schedule([least, shifted, longer])
    s[least].compute_with(shifted, j)
    s[shifted].compute_with(longer, i, 1)
    if staged:
        s[longer].stage(ends, "UB", i)
    halo.build([least, shifted, longer], s).check()
