"""A custom operator of PyTorch's that passes its tensors to a launch: eagerly, captured and compiled."""

import collections

import pytest

import tenure
from libraries import tensor_of
from support import compiled
from tenure._torch import KNOWN_VERSIONS

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("ignore", "error::tenure.CUDAWarning")]
MEBIBYTE = 1 << 20
SOURCE = """
extern "C" __global__ void multiply(float* out, const float* x, const float* y, long n) {
  const long i = blockIdx.x * 256L + threadIdx.x;
  if (i < n) out[i] = x[i] * y[i];
}"""


@pytest.fixture
def calls():
    return collections.Counter()


@pytest.fixture
def multiply(rig, torch, calls):
    kernel = compiled(SOURCE).get_kernel("multiply")

    @torch.library.custom_op("tenure_tests::multiply", mutates_args=())
    def multiply(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        calls["multiply"] += 1
        x, y, out = x.contiguous(), y.contiguous(), x.new_empty(x.shape)
        config = tenure.LaunchConfig(grid=(x.numel() + 255) // 256, block=256)
        tenure.launch(torch.cuda.current_stream(), config, kernel, out, x, y, x.numel())
        return out

    def backward(context, gradient):
        x, y = context.saved_tensors
        return multiply(gradient, y), multiply(gradient, x)

    multiply.register_fake(lambda x, y: x.new_empty(x.shape))
    multiply.register_autograd(
        backward, setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs)
    )
    return multiply


def test_a_launch_changes_nothing_that_autograd_sees(torch, multiply):
    weights = torch.nn.Parameter(torch.full((1000,), 3.0, device="cuda"))
    with torch.inference_mode():
        constant = torch.full((1000,), 2.0, device="cuda")
    with torch.no_grad():
        assert set(multiply(weights, constant).tolist()) == {6}
    multiply(weights, weights).sum().backward()
    assert (weights._version, set(weights.grad.tolist())) == (0, {6})


def test_a_launch_goes_past_the_dispatcher_of_a_known_torch(rig, torch):
    if not torch.__version__.startswith(KNOWN_VERSIONS):
        pytest.skip("needs a version of torch whose C++ functions are known")
    called, tensor = [], tensor_of(torch, 7)
    assert rig.read(tensor) == {7}

    class Watch(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, arguments=(), keywords=None):
            called.append(function.__name__)
            return function(*arguments, **(keywords or {}))

    with Watch():
        assert rig.read(tensor) == {7}
        tensor.is_neg()
    assert [called.count(name) for name in ("is_neg", "record_stream", "untyped_storage")] == [1, 0, 0]


def test_a_captured_chain_takes_no_more_memory_than_torchs_own(torch, multiply):
    ones = torch.ones(16 * MEBIBYTE, device="cuda")
    multiply(ones, ones)
    taken = []
    for operator in (torch.mul, multiply):
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            before, latest = torch.cuda.memory_reserved(), ones
            for _ in range(48):
                latest = operator(latest, ones)
            taken.append(torch.cuda.memory_reserved() - before)
        graph.replay()
        assert latest.min().item() == latest.max().item() == 1
    assert taken[1] <= taken[0] + 4 * MEBIBYTE


@pytest.mark.parametrize("fullgraph", [True, False])
def test_torch_compile_replays_it_in_inference_and_in_training(torch, multiply, calls, fullgraph):
    """Without `fullgraph` there are two graphs, and the second is given tensors from the first one's pool."""

    def model(multiply, weights, batch):
        hidden = multiply(weights, batch)
        if not fullgraph:
            torch._dynamo.graph_break()
        return multiply(multiply(hidden, hidden), weights)

    torch.compiler.reset()
    fast = torch.compile(
        lambda *inputs: model(multiply, *inputs), fullgraph=fullgraph, mode="reduce-overhead"
    )
    weights = torch.nn.Parameter(torch.linspace(0, 2, 1000, device="cuda"))
    with torch._inductor.config.patch(compile_threads=1):
        for training in (False, True):
            for step in range(6):
                calls.clear()
                torch.compiler.cudagraph_mark_step_begin()
                batch = torch.full((1000,), step / 2, device="cuda")
                with torch.set_grad_enabled(training):
                    result, expected = fast(weights, batch), model(torch.mul, weights, batch)
                torch.testing.assert_close(result, expected)
                if training:
                    gradients = [torch.autograd.grad(one, weights, batch) for one in (result, expected)]
                    torch.testing.assert_close(*gradients)
                    del gradients
                del result
            assert not calls, "the last step was not a replay"
    torch.compiler.reset()
