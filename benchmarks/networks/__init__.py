"""Well-known networks as ONNX models with random weights, in the operators that exporters write.

Each takes its real size by default, and can be made small enough for a test.
"""

from .convolutional import alexnet, mobilenet, resnet, ssd
from .transformers import bert, decoder_layer

NETWORKS = {
    "resnet50": resnet,
    "mobilenet_v2": mobilenet,
    "alexnet": alexnet,
    "bert_base": bert,
    "ssd300": ssd,
}

__all__ = ["NETWORKS", "alexnet", "bert", "decoder_layer", "mobilenet", "resnet", "ssd"]
