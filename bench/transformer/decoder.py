"""The token-by-token loop, written once for every backend."""

from collections.abc import Callable
from typing import Any

from bench.cublas import Cublas
from bench.timing import Stopwatch
from bench.transformer import model

WARP = 32
ROWS_PER_BLOCK = 4


class Decoder:
    """Generates tokens one at a time, and reads each on the host before it queues the next step."""

    def __init__(self, backend: Any, shape: model.Shape, *, use_cublas: bool, use_graph: bool) -> None:
        self.backend, self.shape = backend, shape
        self.cublas = Cublas(backend.stream_handle()) if use_cublas else None
        *tables, layers = model.weights(shape)
        self.weights = model.Weights(
            *map(backend.upload, tables), [model.Layer(*map(backend.upload, layer)) for layer in layers]
        )
        self.caches = [[backend.empty(shape.tokens * shape.width) for _ in range(2)] for _ in layers]
        self.state, self.logits = backend.empty(2), backend.empty(shape.vocabulary)
        self.read_state, self.read_logits = (
            backend.reader(self.state, "i4"),
            backend.reader(self.logits, "f4"),
        )

        launcher, width, heads = backend.launcher, shape.width, shape.heads
        self.embed = launcher("embed", (1,), width)
        self.normalize = launcher("normalize", (1,), width)
        self.rotate = launcher("rotate", (heads,), width // heads)
        self.score = {
            length: launcher("score", (length, heads), WARP) for length in range(1, shape.tokens + 1)
        }
        self.attend = launcher("attend", (heads,), width // heads)
        self.add = launcher("add", (1,), width)
        self.silu = launcher("silu", (shape.hidden // WARP,), WARP)
        self.choose = launcher("choose", (1,), WARP)
        self.multiply_rows = {
            rows: launcher("multiply", (rows // ROWS_PER_BLOCK,), WARP * ROWS_PER_BLOCK)
            for rows in (width, 3 * width, shape.hidden, shape.vocabulary)
        }

        self.graph_temporaries: list[Any] = []
        self.launch_graph = self.capture() if use_graph else None

    def capture(self) -> Callable[[], None]:
        def kept(floats: int) -> Any:
            self.graph_temporaries.append(self.backend.empty(floats))
            return self.graph_temporaries[-1]

        # An eager step loads all the code first, cuBLAS's too.
        self.backend.clear(self.state)
        self.step(self.backend.empty, offset=0, length=1, advance=0)
        self.read_state()
        return self.backend.capture(lambda: self.step(kept, offset=0, length=self.shape.tokens, advance=1))

    def multiply(self, out: Any, matrix: Any, x: Any, rows: int, columns: int) -> None:
        if self.cublas is None:
            self.multiply_rows[rows](out, matrix, x, columns)
        else:
            address = self.backend.address
            self.cublas.multiply(address(out), address(matrix), address(x), rows, columns)

    def step(self, empty: Callable[[int], Any], offset: int, length: int, advance: int) -> None:
        """Queues 12 launches for each layer and 4 more, each but the last two into a new temporary.

        The scores have room for `length` positions. kernels.cu explains `offset` and `advance`.
        """
        weights, state, shape = self.weights, self.state, self.shape
        width, hidden, heads = shape.width, shape.hidden, shape.heads
        self.embed(x := empty(width), weights.embedding, state)
        for layer, (keys, values) in zip(weights.layers, self.caches, strict=True):
            self.normalize(normal := empty(width), x, layer.attention_gain)
            self.multiply(qkv := empty(3 * width), layer.qkv, normal, 3 * width, width)
            self.rotate(query := empty(width), keys, values, qkv, state, offset)
            self.score[length](scores := empty(length * heads), query, keys, width // heads, state, offset)
            self.attend(mixed := empty(width), scores, values, state, offset)
            self.multiply(change := empty(width), layer.projection, mixed, width, width)
            self.add(attended := empty(width), x, change)
            self.normalize(normal := empty(width), attended, layer.feed_forward_gain)
            self.multiply(wide := empty(hidden), layer.up, normal, hidden, width)
            self.silu(active := empty(hidden), wide)
            self.multiply(change := empty(width), layer.down, active, width, hidden)
            self.add(x := empty(width), attended, change)
        self.normalize(normal := empty(width), x, weights.final_gain)
        self.multiply(self.logits, weights.unembedding, normal, shape.vocabulary, width)
        self.choose(state, self.logits, shape.vocabulary, advance)

    def __call__(self, _: None, timed: Stopwatch) -> None:
        tokens = []
        self.backend.clear(self.logits)
        with timed():
            self.backend.clear(self.state)
            for position in range(self.shape.tokens):
                if self.launch_graph is None:
                    self.step(self.backend.empty, offset=position, length=position + 1, advance=0)
                else:
                    self.launch_graph()
                tokens.append(int(self.read_state()[0]))
        model.check(self.shape, tokens, self.read_logits())
