"""The blocked and tiled PyTorch functions, against their definitions."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from jaxdna.tasks.verify import torch_model
from jaxdna.torch_models.attention import attend
from jaxdna.torch_models.scan import linear_scan, ssd


def assert_same_values_and_gradients(found, expected, inputs):
    torch.testing.assert_close(found, expected, atol=2e-4, rtol=1e-4)
    weights = torch.randn_like(expected)
    gradients = (torch.autograd.grad(y, inputs, weights, materialize_grads=True) for y in (found, expected))
    for ours, theirs in zip(*gradients, strict=True):
        torch.testing.assert_close(ours, theirs, atol=1e-4 * max(1, theirs.abs().max()), rtol=0)


@pytest.mark.parametrize("length", [1, 50, 333])
@pytest.mark.parametrize("radius", [None, 0, 5, 70, 331])
@pytest.mark.parametrize("padded", [False, True])
def test_attention(length, radius, padded):
    q, k, v = (torch.randn(3, length, 2, width, requires_grad=True) for width in (6, 6, 10))
    position = torch.arange(length)
    valid = position < torch.tensor([length, length // 3, 0] if padded else [length] * 3)[:, None]
    near = (position[:, None] - position).abs() <= (length if radius is None else radius)
    scores = torch.einsum("bihd,bjhd->bhij", q, k) / 6**0.5
    weights = scores.masked_fill(~(near & valid[:, None, None]), -1e30).softmax(-1)
    found = attend(q, k, v, valid if padded else None, radius)
    assert found.isfinite().all()
    expected = torch.einsum("bhij,bjhd->bihd", weights, v)
    assert_same_values_and_gradients(found[valid], expected[valid], (q, k, v))


@pytest.mark.parametrize("length", [1, 16, 17, 300])
def test_linear_scan(length):
    log_kept = (-9 * torch.rand(2, length) ** 8).requires_grad_()
    added = torch.randn(2, length, 3, requires_grad=True)
    states = [torch.zeros(2, 3)]
    for t in range(length):
        states.append(log_kept[:, t, None].exp() * states[-1] + added[:, t])
    expected = torch.stack(states[1:], 1)
    assert_same_values_and_gradients(linear_scan(log_kept, added), expected, (log_kept, added))


@pytest.mark.parametrize("length", [1, 64, 1200])
def test_ssd(length):
    x, b, c = torch.randn(1, length, 2, 3), torch.randn(1, length, 4), torch.randn(1, length, 4)
    step, rate = torch.rand(1, length, 2) / 4, torch.tensor([-0.01, -16.0])
    inputs = [part.requires_grad_() for part in (x, step, rate, b, c)]
    state, outputs = torch.zeros(2, 3, 4), []
    for x_t, step_t, b_t, c_t in zip(x[0], step[0], b[0], c[0], strict=True):
        state = (step_t * rate).exp()[:, None, None] * state + (step_t[:, None] * x_t)[..., None] * b_t
        outputs.append(state @ c_t)
    assert_same_values_and_gradients(ssd(*inputs), torch.stack(outputs)[None], inputs)


class Meter(TorchDispatchMode):
    """Counts the operations, and the bytes of the largest tensor that they make."""

    operations = largest = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **(kwargs or {}))
        sizes = [x.untyped_storage().nbytes() for x in tree_leaves(result) if isinstance(x, torch.Tensor)]
        self.operations, self.largest = self.operations + 1, max([self.largest, *sizes])
        return result


@pytest.mark.parametrize("architecture", ["ldarnet", "hybridmoe", "trinity"])
def test_memory_is_linear_in_the_length_and_no_loop_runs_over_it(sample, architecture):
    model, meters = torch_model(*sample(architecture)), []
    for length in (400, 3200):
        ids = torch.randint(4, (2, length))
        with Meter() as meter:
            model(ids, torch.arange(length) < torch.tensor([[length], [9]])).logits.sum().backward()
        meters.append(meter)
    assert meters[1].largest < 9 * meters[0].largest
    assert meters[1].operations < 1.5 * meters[0].operations
