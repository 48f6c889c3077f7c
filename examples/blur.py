"""One algorithm under four schedules: the same values in different times."""

import numpy as np

import halo

image = halo.Input("image", (1080, 1920), "float32")
i, j = halo.vars("i j")
across = halo.Func("across")
across[i, j] = (image[i, j] + image[i, j + 1] + image[i, j + 2]) / 3
blur = halo.Func("blur", (1078, 1918))
blur[i, j] = (across[i, j] + across[i + 1, j] + across[i + 2, j]) / 3


def tiled():
    s = halo.Schedule(blur)
    io, jo, ii, ji = s[blur].tile(i, j, 12, 512)
    s[blur].parallel(io, jo).double_buffer(jo).vectorize(ii, ji)
    return s, jo


root, _ = tiled()
root[across].compute_root()
inline, _ = tiled()
inline[across].inline()
overlapped, tile = tiled()
overlapped[across].compute_at(blur, tile)

pixels = np.random.default_rng(0).random(image.shape, dtype=np.float32)
results = []
for name, s in {"root": root, "inline": inline, "compute_at": overlapped, "automatic": None}.items():
    kernel = halo.build(blur, s)
    results.append(kernel(image=pixels))
    np.testing.assert_array_equal(results[-1], results[0])
    print(f"{name:>10}: {kernel.profile().time_us:.1f} us, simulated")
np.testing.assert_allclose(results[0], halo.reference(blur, image=pixels), rtol=1e-6)
