"""A module under PyTorch's transforms, against the same layer written by hand."""

import io

import pytest
import torch
from torch import func

import dia

torch.set_num_threads(1)


def student(x, A):
    w = 1 / (1 + ((x @ A.T)[..., None, :] - x[..., None, :, :]).square().sum(-1))
    return w @ x / w.sum(-1, keepdim=True)


def causal_attention(x, A):
    future = torch.ones(x.shape[-2], x.shape[-2], dtype=torch.bool).triu(1)
    return (x @ A.T @ x.mT / 4).masked_fill(future, -torch.inf).softmax(-1) @ x


LAYERS = {
    "student": ("(μ, x) => mean(y for y in μ weighted 1 / (1 + norm(A @ x - y)^2))", student, 3),
    "wide attention": ("causal((μ, x) => mean(y for y in μ softmax dot(A @ x, y) / 4))", causal_attention, 32),
}


@pytest.fixture(params=LAYERS)
def layer(request):
    """Gives the module, its peer, and points."""
    text, peer, d = LAYERS[request.param]
    torch.manual_seed(0)
    A = torch.randn(d, d, dtype=torch.float64) / d**0.5

    def build(checks=True, n=5):
        x = torch.randn(n, d, dtype=torch.float64)
        return dia.expr(text, A=A).to_torch(checks=checks), lambda x: peer(x, A), x

    return build


def loss(f):
    return lambda x: f(x).sin().sum()


TRANSFORMS = {
    "grad": lambda f, x: func.grad(loss(f))(x),
    "jacrev": lambda f, x: func.jacrev(f)(x),
    "jvp": lambda f, x: func.jvp(f, (x,), (x.cos(),))[1],
    "grad of grad": lambda f, x: func.grad(loss(func.grad(loss(f))))(x),
    "jvp of grad": lambda f, x: func.jvp(func.grad(loss(f)), (x,), (x.cos(),))[1],
}


@pytest.mark.parametrize("checks", [True, False])
@pytest.mark.parametrize("transform", TRANSFORMS)
def test_functional_transforms(layer, transform, checks):
    module, peer, x = layer(checks)
    torch.testing.assert_close(TRANSFORMS[transform](module, x), TRANSFORMS[transform](peer, x))


def test_a_gradient_at_a_size_that_needs_kernels(layer):
    module, peer, x = layer(n=700)
    torch.testing.assert_close(func.grad(loss(module))(x), func.grad(loss(peer))(x))


def test_a_second_backward_pass(layer):
    def penalty(f, x):
        (slope,) = torch.autograd.grad(loss(f)(x), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), x)

    module, peer, x = layer()
    torch.testing.assert_close(penalty(module, x.requires_grad_()), penalty(peer, x))


def test_gradients_for_each_sample(layer):
    module, peer, x = layer(checks=False)
    batch = torch.stack([x, 2 * x, x.flip(0)])
    torch.testing.assert_close(func.vmap(func.grad(loss(module)))(batch), func.vmap(func.grad(loss(peer)))(batch))


def test_vmap_with_checks_gives_the_way_on(layer):
    module, _, x = layer()
    with pytest.raises(dia.DiaError, match="checks=False"):
        func.vmap(module)(torch.stack([x, x]))


@pytest.mark.parametrize("checks", [True, False])
def test_a_compiled_network(layer, checks, pytestconfig):
    dynamic = False if pytestconfig.option.typeguard_packages else None  # typeguard takes no traced size for an int
    torch.compiler.reset()
    module, peer, x = layer(checks)
    network = torch.compile(lambda x: module(2 * x).tanh(), backend="aot_eager", fullgraph=not checks, dynamic=dynamic)
    for points in x, torch.cat([x, x.cos()]):
        found, expected = network(points.requires_grad_()), peer(2 * points).tanh()
        torch.testing.assert_close(found, expected)
        torch.testing.assert_close(*[torch.autograd.grad(y.square().sum(), points) for y in (found, expected)])


def test_an_exported_program_is_saved_and_differentiated(layer):
    module, peer, x = layer(checks=False)
    torch.export.save(torch.export.export(module, (x,)), file := io.BytesIO())
    file.seek(0)
    loaded, other = torch.export.load(file).module(), x.cos().requires_grad_()
    torch.testing.assert_close(loaded(other), peer(other))
    torch.testing.assert_close(*[torch.autograd.grad(loss(f)(other), other) for f in (loaded, peer)])


def test_without_checks_a_fault_stays_nan():
    moved = dia.expr("x => log(x)").to_torch(checks=False)(torch.tensor([[1.0], [-1.0]]))
    assert moved[0].item() == 0 and moved[1].isnan()


def test_a_dropped_fault_leaves_second_derivatives_finite():
    module = dia.expr("(μ, x) => [mean(log(y[0]) * x[0]^2 for y in μ if y[0] > 0)]").to_torch()
    x = torch.tensor([[2.0], [-1.0], [3.0]], dtype=torch.float64)
    expected = func.hessian(lambda x: x[::2].log().mean() * x.square().sum())(x)
    torch.testing.assert_close(torch.autograd.functional.hessian(lambda x: module(x).sum(), x), expected)


def test_autocast_lowers_the_matrix_products():
    torch.manual_seed(0)
    A, x = torch.randn(32, 32), torch.randn(8, 32)
    module = dia.expr("linear(A)", A=A).to_torch()
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(module(x), (x @ A.T).float())
