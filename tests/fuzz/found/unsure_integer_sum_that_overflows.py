# The reference could not store the bounds of one integer, where they lay beyond its type.
import halo

i = halo.Var("i")
r, s = halo.RVar("r", 255), halo.RVar("s", 63)
x = halo.Input("x", (63, 255), "float32", range=(100_000, 200_000))
rows = halo.Func("rows", dtype="int32")
rows[i] = halo.sum(x[i, r], r)
y = halo.Func("y", (), "int32")
y[()] = halo.sum(rows[s] * rows[s], s)
halo.build(y).check()
