"""Ready algorithms, written in the public language. Each takes tensors with shapes and returns `Func`s."""

from halo.ops.attention import attention, paged_attention
from halo.ops.core import compute, elementwise
from halo.ops.layout import concatenate, embedding, one_hot, reshape, transpose
from halo.ops.linear import linear, matmul
from halo.ops.pointwise import gelu, quantize, relu, rope, silu, swiglu
from halo.ops.rows import argmax, cross_entropy, cumsum, layer_norm, log_softmax, reduce, rms_norm, softmax
from halo.ops.windows import avg_pool, conv, conv2d, max_pool

__all__ = [
    "argmax", "attention", "avg_pool", "compute", "concatenate", "conv", "conv2d", "cross_entropy",
    "cumsum", "elementwise", "embedding", "gelu", "layer_norm", "linear", "log_softmax", "matmul",
    "max_pool", "one_hot", "paged_attention", "quantize", "reduce", "relu", "reshape", "rms_norm", "rope",
    "silu", "softmax", "swiglu", "transpose",
]  # fmt: skip
