"""Convolutions and their gradients under hand schedules, against sliding windows in NumPy."""

from dataclasses import dataclass

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import halo
from tests.cube.common import whole_numbers


@dataclass(frozen=True)
class Layer:
    channels: int = 32
    filters: int = 32
    image: tuple = (9, 11)
    window: tuple = (3, 3)
    stride: int = 1
    padding: int = 1
    dilation: int = 1
    batch: int = 2
    dtype: str = "float16"

    @property
    def out(self):
        reach = [(taps - 1) * self.dilation + 1 for taps in self.window]
        return tuple(
            (size + 2 * self.padding - span) // self.stride + 1
            for size, span in zip(self.image, reach, strict=True)
        )

    def at(self, pixel, tap):
        return pixel * self.stride + tap * self.dilation - self.padding

    def arrays(self):
        """The image as NCHW and the weights as OIHW."""
        x = whole_numbers((self.batch, self.channels, *self.image), self.dtype)
        return x, whole_numbers((self.filters, self.channels, *self.window), self.dtype, seed=1)

    def windows(self, x):
        padded = np.pad(x.astype("float64"), [(0, 0), (0, 0), *[(self.padding, self.padding)] * 2])
        reach = [(taps - 1) * self.dilation + 1 for taps in self.window]
        every = sliding_window_view(padded, reach, axis=(2, 3))
        return every[:, :, :: self.stride, :: self.stride, :: self.dilation, :: self.dilation]

    def expected(self, x, k):
        return np.einsum("nchwrt,ocrt->nohw", self.windows(x), k.astype("float64"))


def blocked(array):
    """NCHW as NC1HWC0."""
    n, c, h, w = array.shape
    return array.reshape(n, c // 16, 16, h, w).transpose(0, 1, 3, 4, 2)


def fractal(weights):
    """OIHW as (C1, H, W, O1, O0, C0)."""
    o, c, r, t = weights.shape
    return weights.reshape(o // 16, 16, c // 16, 16, r, t).transpose(2, 4, 5, 0, 1, 3)


def blocked_convolution(layer):
    x = halo.Input("x", (layer.batch, layer.channels // 16, *layer.image, 16), layer.dtype)
    k = halo.Input("k", (layer.channels // 16, *layer.window, layer.filters // 16, 16, 16), layer.dtype)
    n, o1, h, w, o0 = halo.vars("n o1 h w o0")
    c1, r, t, c0 = map(halo.RVar, ("c1", "r", "t", "c0"), (layer.channels // 16, *layer.window, 16))
    y = halo.Func("y", (layer.batch, layer.filters // 16, *layer.out, 16))
    term = halo.pad(x)[n, c1, layer.at(h, r), layer.at(w, t), c0] * k[c1, r, t, o1, o0, c0]
    y[n, o1, h, w, o0] = halo.sum(term, (c1, r, t, c0))
    return x, k, y


def convolution(layer, image_layout="nhwc", weight_layout="ortc"):
    """The layouts order the letters n, c, h, w of the image and o, c, r, t of the weights."""
    n, o, h, w = halo.vars("n o h w")
    r, t, c = map(halo.RVar, "rtc", (*layer.window, layer.channels))

    def pick(layout, letters, values):
        return tuple(values[letters.index(letter)] for letter in layout)

    x = halo.Input("x", pick(image_layout, "nchw", (layer.batch, layer.channels, *layer.image)), layer.dtype)
    k = halo.Input(
        "k", pick(weight_layout, "ocrt", (layer.filters, layer.channels, *layer.window)), layer.dtype
    )
    y = halo.Func("y", pick(image_layout, "nchw", (layer.batch, layer.filters, *layer.out)))
    pixel = halo.pad(x)[pick(image_layout, "nchw", (n, c, layer.at(h, r), layer.at(w, t)))]
    y[pick(image_layout, "nchw", (n, o, h, w))] = halo.sum(
        pixel * k[pick(weight_layout, "ocrt", (o, c, r, t))], (r, t, c)
    )
    return x, k, y


def assert_convolves(kernel, layer, image_layout="nhwc", weight_layout="ortc"):
    x, k = layer.arrays()
    result = kernel(x=np.einsum(f"nchw->{image_layout}", x), k=np.einsum(f"ocrt->{weight_layout}", k))
    np.testing.assert_array_equal(np.einsum(f"{image_layout}->nchw", result), layer.expected(x, k))


def assert_convolves_blocked(kernel, layer):
    x, k = layer.arrays()
    np.testing.assert_array_equal(kernel(x=blocked(x), k=fractal(k)), blocked(layer.expected(x, k)))


def by_rows(x, k, y, rows=4, channels=16):
    s = halo.Schedule(y)
    ho, hi = s[y].split("h", rows)
    co, ci = s[y].split("c", channels)
    s[y].reorder("n", ho, co, "r", hi, "w", "o", "t", ci).parallel("n", ho).tensorize(hi, "w", "o", "t", ci)
    s[y].stage(x, "L1", at=co).stage(k, "L1", at=co).double_buffer(co)
    return s


LAYERS = [
    Layer(),
    Layer(stride=2),
    Layer(padding=2, dilation=2),
    Layer(window=(1, 1), padding=0, stride=2),
    Layer(window=(1, 1), padding=5),  # Some tiles see nothing but padding.
    Layer(window=(11, 11), stride=4, padding=2, image=(23, 27), channels=16, filters=16),
]


@pytest.mark.parametrize("layer", LAYERS)
def test_blocked_images_are_loaded_by_img2col(layer):
    x, k, y = blocked_convolution(layer)
    s = halo.Schedule(y)
    ho, hi = s[y].split("h", 4)
    s[y].reorder("n", ho, "c1", "r", hi, "w", "o1", "o0", "t", "c0")
    s[y].parallel("n", ho).tensorize(hi, "w", "o1", "o0", "t", "c0")
    s[y].stage(x, "L1", at=ho).stage(k, "L1", at="c1").stage(x, "L0A", at="r")
    kernel = halo.build(y, s, auto=False)

    assert "LoadData3DParamsV2" in kernel.source
    assert "AIC_ONLY" in kernel.source
    assert_convolves_blocked(kernel, layer)


@pytest.mark.parametrize("stride", [1, 2])
def test_a_tile_of_fused_pixels_may_start_inside_a_row(stride):
    layer = Layer(image=(19, 21), stride=stride)
    x, _, y = blocked_convolution(layer)
    s = halo.Schedule(y)
    po, pi = s[y].split(s[y].fuse("h", "w"), 48)
    s[y].reorder("n", po, "c1", pi, "o1", "o0", "r", "t", "c0")
    s[y].parallel("n", po).tensorize(pi, "o1", "o0", "r", "t", "c0").stage(x, "L1", at=po)
    kernel = halo.build(y, s, auto=False)

    assert "AIC_ONLY" in kernel.source
    assert_convolves_blocked(kernel, layer)


def test_a_tile_may_cover_part_of_several_rows_and_images():
    layer = Layer(image=(7, 40), batch=3)
    x, _, y = blocked_convolution(layer)
    s = halo.Schedule(y)
    no, ni = s[y].split("n", 2)
    ho, wo, hi, wi = s[y].tile("h", "w", 3, 16)
    s[y].reorder(no, ho, wo, "c1", ni, hi, wi, "o1", "o0", "r", "t", "c0")
    s[y].parallel(no, ho).tensorize(ni, hi, wi, "o1", "o0", "r", "t", "c0").stage(x, "L1", at=ho)

    assert_convolves_blocked(halo.build(y, s, auto=False), layer)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "int8"])
@pytest.mark.parametrize("weight_layout", ["ortc", "rtco"])
def test_channels_last_images_need_no_vector_cores(dtype, weight_layout):
    layer = Layer(channels=37, filters=21, dtype=dtype)
    x, k, y = convolution(layer, "nhwc", weight_layout)
    kernel = halo.build(y, by_rows(x, k, y, channels=32), auto=False)

    assert "AIC_ONLY" in kernel.source
    assert_convolves(kernel, layer, "nhwc", weight_layout)


@pytest.mark.parametrize(
    "layer", [Layer(channels=19, filters=21), Layer(channels=3, window=(7, 7), stride=2, padding=3)]
)
def test_channels_first_images_are_turned_by_the_vector_cores(layer):
    x, k, y = convolution(layer, "nchw", "ocrt")
    kernel = halo.build(y, by_rows(x, k, y), auto=False)

    assert "LoadData3DParamsV2" in kernel.source
    assert_convolves(kernel, layer, "nchw", "ocrt")


def data_gradient(layer):
    dy = halo.Input("dy", (layer.batch, *layer.out, layer.filters), layer.dtype)
    k = halo.Input("k", (layer.channels, *layer.window, layer.filters), layer.dtype)
    n, h, w, o = halo.vars("n h w o")
    r, t, c = map(halo.RVar, "rtc", (*layer.window, layer.filters))
    u, v, step = h + layer.padding - r, w + layer.padding - t, layer.stride
    dx = halo.Func("dx", (layer.batch, *layer.image, layer.channels))
    spread = halo.where((u % step == 0) & (v % step == 0), halo.pad(dy)[n, u // step, v // step, c], 0)
    dx[n, h, w, o] = halo.sum(spread * k[o, r, t, c], (r, t, c))
    return dy, k, dx


def assert_gives_data_gradient(kernel, layer):
    _, k = layer.arrays()
    dy = whole_numbers((layer.batch, *layer.out, layer.filters), layer.dtype)
    (height, width), margin = layer.image, layer.padding
    padded = np.zeros((layer.batch, height + 2 * margin, width + 2 * margin, layer.channels))
    for r, t in np.ndindex(layer.window):
        touched = padded[:, r :: layer.stride, t :: layer.stride][:, : layer.out[0], : layer.out[1]]
        touched += dy.astype("float64") @ k[:, :, r, t].astype("float64")

    result = kernel(dy=dy, k=k.transpose(1, 2, 3, 0))
    np.testing.assert_array_equal(result, padded[:, margin : margin + height, margin : margin + width])


@pytest.mark.parametrize("stride", [1, 2])
def test_the_gradient_for_data_flips_the_filter(stride):
    layer = Layer(stride=stride)
    dy, k, dx = data_gradient(layer)
    kernel = halo.build(dx, by_rows(dy, k, dx), auto=False)

    assert "LoadData3DParamsV2" in kernel.source
    assert_gives_data_gradient(kernel, layer)


def weight_gradient(layer):
    x = halo.Input("x", (layer.batch, *layer.image, layer.channels), layer.dtype)
    dy = halo.Input("dy", (layer.batch, *layer.out, layer.filters), layer.dtype)
    o, r, t, c = halo.vars("o r t c")
    n, h, w = map(halo.RVar, "nhw", (layer.batch, *layer.out))
    dk = halo.Func("dk", (layer.filters, *layer.window, layer.channels))
    dk[o, r, t, c] = halo.sum(dy[n, h, w, o] * halo.pad(x)[n, layer.at(h, r), layer.at(w, t), c], (n, h, w))
    return x, dy, dk


def assert_gives_weight_gradient(kernel, layer):
    x, _ = layer.arrays()
    dy = whole_numbers((layer.batch, *layer.out, layer.filters), layer.dtype)
    expected = np.einsum("nchwrt,nhwo->ortc", layer.windows(x), dy.astype("float64"))
    np.testing.assert_array_equal(kernel(x=x.transpose(0, 2, 3, 1), dy=dy), expected)


@pytest.mark.parametrize(
    "layer", [Layer(), Layer(stride=2, channels=21), Layer(dtype="float32", channels=21)]
)
def test_the_gradient_for_weights_sums_over_pixels(layer):
    _, _, dk = weight_gradient(layer)
    s = halo.Schedule(dk)
    ho, hi = s[dk].split("h", 4)
    s[dk].reorder("n", ho, "o", "r", "t", "c", hi, "w").tensorize("o", "r", "t", "c", hi, "w")
    kernel = halo.build(dk, s, auto=False)

    assert "AIC_ONLY" in kernel.source
    assert_gives_weight_gradient(kernel, layer)


@pytest.mark.parametrize(
    ("image", "taps", "channels"), [((2200, 3), 2, 16), ((10, 10), 9, 832)], ids=["pixels", "columns"]
)
def test_an_image_in_l1_is_no_larger_than_img2col_can_address(image, taps, channels):
    x, w = (
        halo.Input("x", (*image, channels), "float16"),
        halo.Input("w", (16, taps, taps, channels), "float16"),
    )
    h, v, o = halo.vars("h v o")
    r, t, c = halo.RVar("r", taps), halo.RVar("t", taps), halo.RVar("c", channels)
    y = halo.Func("y", (image[1] - taps + 1, image[0] - taps + 1, 16))
    y[v, h, o] = halo.sum(x[h + r, v + t, c] * w[o, r, t, c], (r, t, c))  # Turned, so rows stay apart.
    s = halo.Schedule(y)
    (ho, hi), (co, ci) = s[y].split(h, 8), s[y].split(c, 16)
    s[y].reorder(ho, co, r, hi, v, o, t, ci).tensorize(hi, v, o, t, ci).stage(x, "L1", at=None)

    halo.build(y, s, auto=False).check()
