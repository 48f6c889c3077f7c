"""ResNet-50, MobileNetV2, AlexNet, and SSD300 up to its heads. `thin` divides the numbers of channels."""

from .builder import Builder


def resnet(size=224, thin=1, blocks=(3, 4, 6, 3), classes=1000):
    g, channels = Builder(), 64 // thin
    x = g.Relu(g.conv(g.input("image", ["batch", 3, size, size]), 3, channels, 7, 2, norm=1))
    x = g.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage, count in enumerate(blocks):
        width = 64 * 2**stage // thin
        for block in range(count):
            stride = 2 if stage and not block else 1
            y = g.Relu(g.conv(x, channels, width, 1, norm=1))
            y = g.Relu(g.conv(y, width, width, 3, stride, norm=1))
            y = g.conv(y, width, 4 * width, 1, norm=0.2)
            x = g.Relu(g.Add(y, x if block else g.conv(x, channels, 4 * width, 1, stride, norm=0.7)))
            channels = 4 * width
    return g.model(g.dense(g.Flatten(g.GlobalAveragePool(x)), channels, classes))


# Expansion, channels, repeats and stride.
_MOBILENET = (
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
)


def mobilenet(size=224, thin=1, stages=7, classes=1000):
    g, channels = Builder(), 32 // thin

    def relu6(x):
        return g.Clip(x, 0.0, 6.0)

    x = relu6(g.conv(g.input("image", ["batch", 3, size, size]), 3, channels, 3, 2, norm=1))
    for expansion, outputs, repeats, stride in _MOBILENET[:stages]:
        for repeat in range(repeats):
            wide = channels * expansion
            y = relu6(g.conv(x, channels, wide, 1, norm=1)) if expansion > 1 else x
            y = relu6(g.conv(y, wide, wide, 3, 1 if repeat else stride, group=wide, norm=1))
            y = g.conv(y, wide, outputs // thin, 1, norm=0.6)
            x, channels = g.Add(x, y) if repeat else y, outputs // thin
    x = relu6(g.conv(x, channels, 1280 // thin, 1, norm=1))
    return g.model(g.dense(g.Flatten(g.GlobalAveragePool(x)), 1280 // thin, classes))


def alexnet(size=224, thin=1, classes=1000, local_response=False):
    """The one-tower form. With `local_response`, its first two layers are normalised."""
    g, channels, extent = Builder(), 3, (size - 7) // 4 + 1
    x = g.input("image", ["batch", 3, size, size])
    for layer, (outputs, taps) in enumerate(((64, 11), (192, 5), (384, 3), (256, 3), (256, 3))):
        x = g.Relu(g.conv(x, channels, outputs // thin, taps, 1 if layer else 4, pad=None if layer else 2))
        channels = outputs // thin
        if local_response and layer < 2:
            x = g.LRN(x, size=5, alpha=1e-2, bias=2.0)
        if layer in (0, 1, 4):
            x, extent = g.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2]), (extent - 3) // 2 + 1
    x = g.Relu(g.dense(g.Dropout(g.Flatten(x)), channels * extent**2, 4096 // thin))
    x = g.Relu(g.dense(g.Dropout(x), 4096 // thin, 4096 // thin))
    return g.model(g.dense(x, 4096 // thin, classes))


def ssd(size=300, thin=1, classes=21, extras=4):
    g, channels, features = Builder(), 3, []
    x = g.input("image", ["batch", 3, size, size])

    def layer(outputs, taps, stride=1, **options):
        nonlocal x, channels
        x, channels = g.Relu(g.conv(x, channels, outputs // thin, taps, stride, **options)), outputs // thin

    for stage, (outputs, repeats) in enumerate(((64, 2), (128, 2), (256, 3), (512, 3), (512, 3))):
        if stage:
            x = g.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2], ceil_mode=int(stage == 3))
        for _ in range(repeats):
            layer(outputs, 3)
        if stage == 3:
            unit = g.Div(x, g.Clip(g.ReduceL2(x, axes=[1]), 1e-12))
            features.append((g.Mul(unit, g.weight(1, channels, 1, 1, mean=20)), channels))
    x = g.MaxPool(x, kernel_shape=[3, 3], pads=[1] * 4)
    layer(1024, 3, dilation=6)
    layer(1024, 1)
    features.append((x, channels))
    for outputs, stride in ((512, 2), (256, 2), (256, 1), (256, 1))[:extras]:
        layer(outputs // 2, 1)
        layer(outputs, 3, stride, pad=stride - 1)
        features.append((x, channels))

    def head(width):
        parts = []
        for (feature, inputs), anchors in zip(features, (4, 6, 6, 6, 4, 4), strict=False):
            y = g.Transpose(g.conv(feature, inputs, anchors * width, 3), perm=[0, 2, 3, 1])
            parts.append(g.Reshape(y, [0, -1, width]))
        return g.Concat(*parts, axis=1)

    return g.model(head(4), head(classes))
