"""`Map.to_torch` as a PyTorch user meets it: parameters, batches, memories, saving, and errors."""

import copy
import io
import json
import pickle
import re
import subprocess
import sys

import numpy as np
import pytest
import torch

import dia
from dia.cli import main
from dia.prelude import attn, center
from places import EXAMPLES

torch.set_num_threads(1)  # on a busy machine, threads that wait for each other are very slow

SOURCE = """
dim d = 2
param W : R^(d, d) = randn(d, d, seed=1)
param b : R^d = [1, -1]
param β : R = 0.5
param steps = 2
memory source : P(R^d) = gaussian(3, d)
map main = translate(b) ◇ residual(cross(attn(W, W, W), source)) ◇ flow(causal(attn(W, W, W, β)), 0.5, steps)
"""


@pytest.fixture(scope="module")
def model():
    return dia.loads(SOURCE)


def draw(*shape):
    return torch.from_numpy(np.random.default_rng(shape).normal(size=shape))


def names(module):
    return [name for name, _ in module.named_parameters()]


def close(tensor, expected, tolerance=1e-11):
    assert tensor.shape == expected.shape
    np.testing.assert_allclose(tensor.detach().double(), expected, rtol=tolerance, atol=tolerance)


def test_the_arrays_are_the_parameters_unless_others_are_listed(model):
    module = model.main.to_torch()
    assert isinstance(module, torch.nn.Module)
    assert names(module) == list(module.state_dict()) == ["W", "b"]
    close(module.W, np.random.default_rng(1).standard_normal((2, 2)))
    assert names(model.main.to_torch(["ϐ", "b"])) == ["β", "b"]  # another spelling of the letter
    assert names(model.main.to_torch([])) == []
    assert names((center @ attn(np.eye(2), np.eye(2), np.eye(2))).to_torch()) == ["Q", "K", "V"]


def test_an_array_of_sizes_is_no_parameter():
    assert names(dia.loads("param n = [2, 3]\nparam a = [1]\nmap main = translate(a)^n[0]").main.to_torch()) == ["a"]


def test_a_default_follows_a_parameter_unless_it_is_one_itself():
    f = dia.loads("param a = [1, 2]\nparam b = 3 * a\nmap main = translate(b)").main
    tied, free = f.to_torch(["a"]), f.to_torch()
    for module in tied, free:
        module(torch.zeros(1, 2))
        module.a.data += 1
    assert tied(torch.zeros(1, 2)).tolist() == [[6, 9]]
    assert free(torch.zeros(1, 2)).tolist() == [[3, 6]]
    tied(torch.zeros(1, 2)).sum().backward()
    assert tied.a.grad.tolist() == [3, 3]


def test_a_shadowed_param_leaves_its_name_to_the_one_that_bind_sets(tmp_path):
    (tmp_path / "layer.dia").write_text("param a = [1]\nmap layer = translate(a)")
    (tmp_path / "model.dia").write_text('import "layer.dia"\nparam a = [10]\nmap main = translate(a) ◇ layer')
    module = dia.load(tmp_path / "model.dia").main.to_torch()
    assert {name: value.item() for name, value in module.state_dict().items()} == {"a": 10, "a_2": 1}


@pytest.mark.parametrize("name", ["training", "type", "forward", "to", "parameters", "_modules", "_lowering"])
def test_a_name_that_modules_use_themselves(name):
    module = dia.loads(f"param {name} = [1, 2]\nmap main = translate({name})").main.to_torch()
    module = copy.deepcopy(module).eval().to(torch.float32)
    assert names(module) == [name]
    assert module.training is False
    module.load_state_dict({name: torch.tensor([3.0, 4.0])}, assign=True)
    module.train()(torch.zeros(1, 2)).square().sum().backward()
    assert module.training is True
    assert module.get_parameter(name).grad.tolist() == [6, 8]


def test_each_member_of_a_batch_is_its_own_state(model):
    points, query, source = draw(3, 5, 2), draw(3, 2, 2), draw(3, 4, 2)
    weights, masses = draw(3, 5).abs(), torch.tensor([[1, 1, 1, 1], [1, 0, 0, 1], [0, 0, 1, 0]]).bool()
    positions, places = draw(3, 5), draw(3, 2) + 5
    state = {"weights": weights, "positions": positions}
    state["memory"] = {"source": (source.masked_fill(~masses[..., None], torch.nan), masses)}
    module = model.main.to_torch()
    moved, answers = module(points, **state), module(points, query, query_positions=places, **state)
    for k in range(3):
        context, memory = dia.Measure(points[k], weights[k], positions[k]), {"source": source[k, masses[k]]}
        expected = model.main.lift(dia.State(context, query[k], places[k], memory))
        close(moved[k], expected.context.points)
        close(answers[k], expected.query)


def test_what_has_no_batch_axis_is_shared(model):
    module, points, query, source = model.main.to_torch(), draw(2, 5, 2), draw(3, 2), draw(2, 4, 2)
    each = [model.main(member, query, [9, 9, 9]) for member in points]
    close(module(points, query, query_positions=[9, 9, 9]), np.array(each))
    close(module(points, query[0], query_positions=9), np.array(each)[:, 0])
    close(module(points[0], query[0], query_positions=9), each[0][0])
    close(module(points[0], query[:0], query_positions=[]), np.zeros((0, 2)))
    each = [model.main.push(points[0], {"source": member}).points for member in source]
    close(module(points[0], memory={"source": source}), np.array(each))


def test_the_forms_of_a_memory(model):
    module, points, source = model.main.to_torch(), draw(5, 2), draw(2, 2)
    plain, weighted = [model.main.push(points, {"source": dia.Measure(source, w)}).points for w in (None, [1, 3])]
    close(module(points), model.main.push(points).points)
    for form in source, source.numpy(), source.tolist(), tuple(map(tuple, source.tolist())), tuple(source):
        close(module(points, memory={"source": form}), plain)
    for form in dia.Measure(source, [1, 3]), (source, [1, 3]), (source.tolist(), torch.tensor([1, 3]), [7, 8]):
        close(module(points, memory={"source": form}), weighted)


def test_the_points_decide_the_dtype(model):
    module, points = model.main.to_torch(), draw(4, 2).bfloat16()
    expected = model.main.push(points.double()).points
    for dtype, tolerance in (torch.float64, 1e-12), (torch.float32, 1e-5), (torch.bfloat16, 5e-2):
        moved = module.to(dtype)(points.to(dtype))
        assert moved.dtype == module.W.dtype == dtype
        close(moved, expected, tolerance)
    assert module.double()(points.float()).dtype == torch.float32
    assert module(points.long()).dtype == torch.float64
    with torch.autocast("cpu"):
        inside = module(points.float())
    assert inside.dtype == torch.float32 and not inside.equal(module(points.float()))
    close(inside, expected, 5e-2)


def test_the_result_is_no_view_of_an_input():
    points = draw(3, 2)
    dia.expr("id").to_torch()(points).zero_()
    assert points.equal(draw(3, 2))


def test_training_after_inference(model):
    module = model.main.to_torch(["b"])
    with torch.inference_mode():
        module(draw(3, 2))
    module(draw(3, 2).requires_grad_()).sum().backward()
    assert module.b.grad.tolist() == [3, 3]


def test_trained_values_survive_every_way_out(model):
    module, points = model.main.to_torch(["W", "β"]), draw(4, 2)
    before = module(points)
    before.square().sum().backward()
    torch.optim.SGD(module.parameters(), 0.01).step()
    after = module(points).detach().numpy()
    assert np.abs(after - before.detach().numpy()).max() > 1e-3

    file, fresh = io.BytesIO(), model.main.to_torch(["W", "β"])
    torch.save(module.state_dict(), file)
    fresh.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    twins = [fresh, copy.deepcopy(module), pickle.loads(pickle.dumps(module))]
    bound = model.bind(**dict(module.named_parameters()))
    module.W.data.zero_()
    for twin in twins:
        close(twin(points), after)
    np.testing.assert_allclose(bound.main.push(points).points, after, atol=1e-11)
    close(model.main.to_torch()(points), before.detach().numpy())
    assert model.bind(**module.bfloat16().state_dict())["β"] == module.β.item()


def test_refused_maps_and_params(model, snapshot):
    for trainable in ["steps"], ["d"], ["source"], ["beta"], ["zzz"], [1], 3:
        with pytest.raises(dia.InputError) as caught:
            model.main.to_torch(trainable)
        snapshot(caught.value)
    for source in (
        "param W : R^(2, 2)\nmap main = linear(W)",
        "dim d\nparam W : R^(d, d) = eye(d)\nmap main = linear(W)",
        "map main = center ◇ evolve(tanh, 1)",
    ):
        with pytest.raises(dia.DiaError) as caught:
            dia.loads(source).main.to_torch()
        snapshot(caught.value)


def test_wrong_inputs(model, snapshot):
    module, x = model.main.to_torch(), draw(2, 3, 2)
    holed = x.clone()
    holed[1, 2, 0] = torch.nan
    for arguments in [
        {"points": "text"},
        {"points": x[None]},
        {"points": x[:, :0]},
        {"points": draw(3, 5)},
        {"points": holed},
        {"points": x + 1j},
        {"points": x.to("meta")},
        {"points": [x[0], x[1, :2]]},
        {"weights": torch.ones(2)},
        {"weights": torch.ones(3, 3)},
        {"weights": [[1, 1, 1], [1, -2, 1]]},
        {"weights": [[1, 1, 1], [0, 0, 0]]},
        {"positions": torch.tensor([0, torch.inf, 2])},
        {"query": draw(3)},
        {"query": draw(2)},
        {"query": draw(2, 2), "query_positions": 1},
        {"query_positions": 1},
        {"memory": x},
        {"memory": {"sorce": x}},
        {"memory": {"source": draw(4, 3)}},
        {"memory": {"source": (draw(4, 2), [1, 1])}},
    ]:
        with pytest.raises(dia.InputError) as caught:
            module(**{"points": x, **arguments})
        snapshot(caught.value)


def test_faults_name_the_member_the_token_and_the_step(snapshot):
    module = dia.loads("param a = [1]\nmap main = (x => log(x) + a)^3").main.to_torch()
    with pytest.raises(dia.RunError, match=r"(?s)token 1 .*log\(-0.*step 2 of 3.*member 1") as caught:
        module(torch.tensor([[[2.0], [2.0]], [[2.0], [0.2]]]))
    snapshot(caught.value)
    module.a.data[0] = torch.nan
    with pytest.raises(dia.RunError, match="the parameter a isn't finite"):
        module(torch.ones(1, 1))
    with pytest.raises(dia.RunError, match="sqrt"):
        dia.expr("(μ, x) => sign(sqrt(x))").to_torch()(-torch.ones(1, 1))
    with pytest.raises(dia.RunError, match="float16"):
        dia.expr("(μ, x) => exp(x)").to_torch()(torch.full((1, 1), 20, dtype=torch.float16))


def test_a_missing_torch_gives_the_command(model, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(dia.InputError, match=re.escape('pip install ".[torch]"')):
        model.main.to_torch()


def test_the_example_learns_regression_and_its_params_run(tmp_path, capsys):
    script, params = EXAMPLES / "in_context_regression.py", tmp_path / "trained.npz"
    command = [sys.executable, script, "--steps", "300", "--out", params]
    lines = subprocess.run(command, capture_output=True, text=True, check=True, timeout=300).stdout.splitlines()
    trained, zero = [float(line.split()[-1]) for line in lines[-2:]]
    assert 3.5 < zero < 4.5  # E[(w · x)²] = d
    assert trained < zero / 5
    assert main(["run", str(script.with_suffix(".dia")), "--params", str(params), "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["query"] == pytest.approx([2], abs=0.6)


def test_clusters_and_distances_of_params():
    source = "param a : R^(3, 1)\nlet n = {}\nmap main = x => x + n"
    counting, measuring = (
        dia.loads(source.format(text), a=[[0], [1], [5]]).main
        for text in ("clusters(cloud(a), 0.5)", "wasserstein(cloud(a), cloud([0]))")
    )
    assert counting.to_torch()(torch.zeros(1, 1)).item() == 3
    assert measuring.to_torch([])(torch.zeros(1, 1)).item() == pytest.approx(2)
    with pytest.raises(dia.RunError, match="wasserstein has no gradient"):
        measuring.to_torch()(torch.zeros(1, 1))
