"""A whole program: a small transformer that generates tokens, with 88 launches for each.

A graph is captured once, before the rounds, so its rows give the time of its launches alone.
"""

from collections.abc import Iterator
from functools import partial

from bench.timing import Row
from bench.transformer import model
from bench.transformer.backends import CoreBackend, CuPyBackend
from bench.transformer.decoder import Decoder

# The row's name and title, whether cuBLAS multiplies, and whether a step is a graph.
FORMS = [
    ("transformer", "a transformer's token, 88 launches", False, False),
    ("transformer-cublas", "a token with cuBLAS", True, False),
    ("transformer-graph", "a token as a graph", False, True),
    ("transformer-cublas-graph", "a token with cuBLAS, as a graph", True, True),
]


def decoder(peer: str, shape: model.Shape, use_cublas: bool, use_graph: bool) -> Decoder:
    backend = CuPyBackend() if peer == "CuPy" else CoreBackend(peer)
    return Decoder(backend, shape, use_cublas=use_cublas, use_graph=use_graph)


def rows(small: bool) -> Iterator[Row]:
    shape = model.SMALL if small else model.Shape()
    for name, title, *form in FORMS:
        contenders = {peer: partial(decoder, peer, shape, *form) for peer in ("Tenure", "cuda.core", "CuPy")}
        yield Row(name, title, contenders, "cuda.core", operations=shape.tokens, most_rounds=11)
