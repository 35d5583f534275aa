"""A small transformer with random weights, and what NumPy makes of it."""

from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy

# With this seed the tokens keep changing, and the best logit always leads by far more than rounding errors.
SEED = 6


@dataclass(frozen=True)
class Shape:
    """The widths and the vocabulary are multiples of 32, as the kernels need."""

    layers: int = 7
    width: int = 256
    heads: int = 4
    hidden: int = 1024
    vocabulary: int = 512
    tokens: int = 48


SMALL = Shape(layers=2, width=32, heads=2, hidden=64, vocabulary=32, tokens=4)


class Layer(NamedTuple):
    attention_gain: Any
    qkv: Any
    projection: Any
    feed_forward_gain: Any
    up: Any
    down: Any


class Weights(NamedTuple):
    embedding: Any
    final_gain: Any
    unembedding: Any
    layers: list[Layer]


@cache
def weights(shape: Shape) -> Weights:
    random, width = numpy.random.default_rng(SEED), shape.width

    def matrix(rows: int, columns: int) -> Any:
        return (random.standard_normal((rows, columns)) / columns**0.5).astype("f4")

    def gain() -> Any:
        return random.uniform(0.5, 1.5, width).astype("f4")

    def layer() -> Layer:
        attention = gain(), matrix(3 * width, width), matrix(width, width)
        return Layer(*attention, gain(), matrix(shape.hidden, width), matrix(width, shape.hidden))

    embedding = 4 * random.standard_normal((shape.vocabulary, width), "f4")
    return Weights(embedding, gain(), matrix(shape.vocabulary, width), [layer() for _ in range(shape.layers)])


def normalize(x: Any, gain: Any) -> Any:
    return gain * x / numpy.sqrt(numpy.mean(x * x) + 1e-5)


def rotate(heads: Any, position: int) -> Any:
    """Turns each pair of a head's elements, as a complex number, by an angle that grows with the position."""
    size = heads.shape[1]
    angles = position * 2 ** (-10 * numpy.arange(0, size, 2) / size)
    return (heads.view("c8") * numpy.exp(1j * angles).astype("c8")).view("f4")


@cache
def reference(shape: Shape) -> tuple[list[int], Any]:
    """The tokens that greedy decoding gives after token 0, and the last step's logits."""
    model, tokens = weights(shape), [0]
    caches = numpy.zeros((shape.layers, 2, shape.tokens, shape.heads, shape.width // shape.heads), "f4")
    for position in range(shape.tokens):
        x, seen = model.embedding[tokens[-1]], position + 1
        for layer, (keys, values) in zip(model.layers, caches, strict=True):
            query, key, value = (layer.qkv @ normalize(x, layer.attention_gain)).reshape(3, shape.heads, -1)
            keys[position], values[position] = rotate(key, position), value
            scores = numpy.einsum("hi,phi->ph", rotate(query, position), keys[:seen]) / key.shape[1] ** 0.5
            shares = numpy.exp(scores - scores.max(0))
            mixed = numpy.einsum("ph,phi->hi", shares / shares.sum(0), values[:seen])
            x = x + layer.projection @ mixed.ravel()
            hidden = layer.up @ normalize(x, layer.feed_forward_gain)
            x = x + layer.down @ (hidden / (1 + numpy.exp(-hidden)))
        logits = model.unembedding @ normalize(x, model.final_gain)
        tokens.append(int(logits.argmax()))
    return tokens[1:], logits


def check(shape: Shape, tokens: list[int], logits: Any) -> None:
    """A contender's time counts only if its results are NumPy's."""
    expected_tokens, expected_logits = reference(shape)
    if tokens != expected_tokens:
        raise RuntimeError(f"the tokens are {tokens}, but NumPy's are {expected_tokens}")
    if not (error := numpy.abs(logits - expected_logits).max()) < 1e-4:
        raise RuntimeError(f"the last logits differ from NumPy's by {error}")
