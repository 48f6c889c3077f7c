"""Networks with their real weights, through the emitted kernels, against onnxruntime.

The weights come from the Hugging Face hub: pip install huggingface_hub safetensors.
"""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import halo
from benchmarks.networks.builder import Builder

hub = pytest.importorskip("huggingface_hub")


def test_minilm_gives_onnxruntimes_embeddings():
    path, tokenizer = (
        hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", name) for name in ("onnx/model.onnx", "tokenizer.json")
    )
    vocabulary = json.loads(Path(tokenizer).read_bytes())["model"]["vocab"]
    texts = [
        "a schedule says in what order , and where , each element is computed .",
        "the tails are exact .",
    ]
    tokens = [[vocabulary[word] for word in f"[CLS] {text} [SEP]".split()] for text in texts]
    batch, length = len(tokens), max(map(len, tokens))
    ids = np.array([row + [0] * (length - len(row)) for row in tokens])
    args = {"input_ids": ids, "attention_mask": np.int64(ids != 0), "token_type_ids": np.zeros_like(ids)}

    def embeddings(states):
        pooled = (states * args["attention_mask"][..., None]).sum(1)
        return pooled / np.linalg.norm(pooled, axis=1, keepdims=True)

    kernel = halo.build(
        halo.from_onnx(path, dtype="float16"), typical={"batch_size": batch, "sequence_length": length}
    )
    (ours,), (theirs,) = kernel(**args), onnxruntime.InferenceSession(path).run(None, args)
    cosines = (embeddings(ours) * embeddings(theirs)).sum(1)
    print("cosines:", cosines)
    assert cosines.min() >= 0.999


def resnet50():
    """The hub has microsoft/resnet-50 as weights alone, so the graph is written here."""
    load_file = pytest.importorskip("safetensors.numpy").load_file
    weights, g = load_file(hub.hf_hub_download("microsoft/resnet-50", "model.safetensors")), Builder()

    def layer(x, name, stride=1):
        kernel = weights[f"resnet.{name}.convolution.weight"]
        factors = (
            weights[f"resnet.{name}.normalization.{part}"]
            for part in ("weight", "bias", "running_mean", "running_var")
        )
        return g.BatchNormalization(
            g.Conv(x, kernel, strides=[stride] * 2, pads=[kernel.shape[2] // 2] * 4), *factors
        )

    x = g.Relu(layer(g.input("image", [1, 3, 224, 224]), "embedder.embedder", 2))
    x = g.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage, count in enumerate((3, 4, 6, 3)):
        for block in range(count):
            name, stride = f"encoder.stages.{stage}.layers.{block}", 2 if stage and not block else 1
            y = g.Relu(layer(g.Relu(layer(x, f"{name}.layer.0")), f"{name}.layer.1", stride))
            x = g.Relu(
                g.Add(layer(y, f"{name}.layer.2"), x if block else layer(x, f"{name}.shortcut", stride))
            )
    features = g.Flatten(g.GlobalAveragePool(x))
    return g.model(g.Gemm(features, weights["classifier.1.weight"], weights["classifier.1.bias"], transB=1))


def drawn_ball():
    """A shaded orange ball on grass, normalised as ImageNet's pictures are."""
    down, across = np.mgrid[-1:1:224j, -1:1:224j]
    grass = np.random.default_rng(0).uniform(0.5, 1, down.shape) * np.reshape([0.2, 0.6, 0.15], (3, 1, 1))
    ball = (1 - np.hypot(down + 0.2, across + 0.2) / 2) * np.reshape([1, 0.55, 0.1], (3, 1, 1))
    picture = np.where(np.hypot(down, across) < 0.6, ball, grass).transpose(1, 2, 0)
    return np.float32((picture - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).transpose(2, 0, 1)[None]


def test_resnet50_gives_onnxruntimes_top_five():
    model, image = resnet50(), drawn_ball()
    (ours,) = halo.build(halo.from_onnx(model, dtype="float16"))(image=image)
    (theirs,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"image": image})
    top, expected = (np.argsort(-logits[0])[:5].tolist() for logits in (ours, theirs))
    print("top five:", top, "greatest error in a logit:", np.abs(ours - theirs).max())
    assert top == expected
