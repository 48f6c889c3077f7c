import halo

i, j, k, m, n = halo.vars("i j k m n")
N1 = 9
N2 = 65
x3 = halo.Input("x3", (N1, N2), "bfloat16")
p4 = halo.Param("p4", "float32")
x5 = halo.Input("x5", (N1, N2), "int32")
f6 = halo.Func("f6", (N1, N2), "float16")
f6[i, j] = halo.floor(
    halo.maximum(((halo.maximum(x3[i, j], 0) * p4) ** 2), (x5[i, j] << 3).astype("bfloat16"))
)
outputs = [f6]
s = halo.Schedule(outputs)
s["f6"].reorder("i", "j")
s["f6"].reorder("j", "i")
s["f6"].store_root()
s["f6"].stage("x3", "UB", "i")
s["f6"].fuse("j", "i")
s["f6"].unroll("j_i")
s["f6"].write_back()
s["f6.write_back"].split("j", 2)
s["f6.write_back"].split("i", 5)
s["f6"].split("j_i", 8)
s["f6.write_back"].reorder("i_inner", "j_outer", "j_inner", "i_outer")
kernel = halo.build(outputs, s)
kernel.check(p4=0.5)
