"""Input past a limit is refused by name, and input well below one works."""

import subprocess
import sys

import numpy as np
import pytest

import dia


def doubled(first, step):
    return "\n".join([first, *[step.format(k=k + 1, j=k) for k in range(60)]])


BODIES = "+".join(f"y{k}" for k in range(40))
REFUSED = {
    "chain": (doubled("map f0 = center", "map f{k} = f{j} ◇ f{j}"), "100,000"),
    "inlining": (doubled("map f0 = center", "map f{k} = residual(f{j} ◇ f{j})"), "operations"),
    "calls": (doubled("let f0(a) = tanh(a)", "let f{k}(a) = f{j}(f{j}(a))") + "\nmap main = f60", "operations"),
    "concat": (doubled("let a0 = [1, 2]", "let a{k} = concat(a{j}, a{j})"), "too large"),
    "self-application": ("let w(f) = f(f)\nlet a = w(w)", "nest too deeply"),
    "range": ("let a = [i for i in 0..1e9]", "10,000"),
    "nested ranges": ("let a = [[[i + j + k for i in 0..5000] for j in 0..5000] for k in 0..5000]", "operations"),
    "array": ("let context = gaussian(1e12, 3)", "too large"),
    "memory": ("map main = translate(mean(gaussian(3e8, 3)))", "not enough memory"),
    "count": ("map main = center^1e300", "2^53"),
    "bodies": (
        f"map main(μ, x) = {'mean(' * 40}tanh(x + {BODIES})" + "".join(f" for y{k} in μ)" for k in range(40)),
        "couples",
    ),
}
CAPPED = """
import resource, sys
resource.setrlimit(resource.RLIMIT_AS, (2**31, 2**31))
import dia
try:
    dia.loads(sys.stdin.buffer.read().decode()).main.push([[1, 2, 3]])
except dia.DiaError as error:
    sys.stdout.buffer.write(error.message.encode())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="caps the address space")
@pytest.mark.parametrize("name", REFUSED)
def test_refused_within_two_gigabytes(name, monkeypatch):
    source, words = REFUSED[name]
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")  # each thread reserves address space
    result = subprocess.run([sys.executable, "-c", CAPPED], input=source.encode(), capture_output=True, timeout=120)
    assert words in result.stdout.decode(), result.stderr.decode()


def test_imports_nest_only_so_deep(tmp_path):
    for k in range(60):
        (tmp_path / f"{k}.dia").write_text(f'import "{k + 1}.dia"')
    with pytest.raises(dia.CheckError, match="nested over 50 deep"):
        dia.load(tmp_path / "0.dia")


def test_a_file_imported_by_many_routes_is_read_once(tmp_path):
    for k in range(40):
        (tmp_path / f"{k}.dia").write_text(f'import "{k + 1}.dia"\nimport "./{k + 1}.dia"')
    (tmp_path / "40.dia").write_text("let a = 7")
    assert dia.load(tmp_path / "0.dia")["a"] == 7


def test_deep_definitions_run_and_leave_pythons_limit_alone():
    limit = sys.getrecursionlimit()
    lines = ["map f0 = id", *[f"map f{k + 1}(μ, x) = sin(f{k}(μ, x))" for k in range(400)]]
    expected = 1.0
    for _ in range(400):
        expected = np.sin(expected)
    assert dia.loads("\n".join(lines))["f400"].push([1.0]).points.item() == pytest.approx(expected)
    assert sys.getrecursionlimit() == limit
