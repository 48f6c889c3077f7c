import halo

i, j, k, m, n = halo.vars("i j k m n")
N1 = 255
N2 = 16
x3 = halo.Input("x3", (N1, N2), "float32")
f4 = halo.Func("f4", inplace=x3)
r5 = halo.RVar("r5", 127)
f4[2 * r5 + 0, j] = x3[2 * r5 + 1, j]
r6 = halo.RVar("r6", 127)
x7 = halo.Input("x7", (N2, 127), "float16")
f4[2 * r6 + 1, j] = x7[j, r6]
outputs = [f4]
s = halo.Schedule(outputs)
kernel = halo.build(outputs, s)
kernel.check()
