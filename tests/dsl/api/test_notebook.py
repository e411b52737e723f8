"""In IPython, maps show as formulas, measures as summaries, and `%%dia` cells define names."""

import numpy as np
import pytest
from IPython.core.interactiveshell import InteractiveShell
from matplotlib.mathtext import MathTextParser
from traitlets.config import Config

import dia
from dia.check.recipes import prelude
from dia.formulas.formula import Formula, type_tex
from dia.syntax.parser import parse_expression, source_of


@pytest.fixture
def ipython(tmp_path):
    shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}), ipython_dir=str(tmp_path))
    shell.run_line_magic("load_ext", "dia")
    yield shell
    shell.restore_sys_module_state()
    InteractiveShell.clear_instance()


def test_cells_share_names_with_each_other_and_with_python(ipython, capsys):
    ipython.run_cell("shift = [1, 2]; d = 7")
    ipython.run_cell("%%dia\nmap f = translate(shift) ◇ center\nmap twice(a: R^d)(μ, x) = 2 * a")
    assert "f : R^2 ~> R^2" in capsys.readouterr().out
    assert ipython.run_cell("%%dia model\nlet ν = cloud([[0, 0], [2, 4]])\nmean(push(f, ν))").result.tolist() == [1, 2]
    assert ipython.run_cell("f.push([[0, 0], [2, 4]]).points").result.tolist() == [[0, 0], [2, 4]]
    assert ipython.run_cell("model['ν'].mean()").result.tolist() == [1, 2]
    assert ipython.run_cell("twice([1, 2, 3]).push([[0, 0, 0]]).points").result.tolist() == [[2, 4, 6]]
    ipython.run_cell("shift = [5, 5]")
    assert ipython.run_cell("%%dia\nshift").result.tolist() == [5, 5]


def test_running_a_cell_again_redefines_and_says_what_is_left_behind(ipython, capsys):
    for cell in "let a = 1\nlet b = a + 1", "let a = 2\nlet b = a + 1":
        ipython.run_cell(f"%%dia\n{cell}")
    assert ipython.user_ns["b"] == 3
    assert "note" not in capsys.readouterr().out
    ipython.run_cell("%%dia\nlet a = 3")
    assert "b still uses the earlier a" in capsys.readouterr().out


def test_a_param_that_is_declared_again_reaches_what_uses_it(ipython):
    def after(cell, probe="f.push([[1, 1]]).points[0].tolist()"):
        assert ipython.run_cell(f"%%dia model\n{cell}").success
        return ipython.run_cell(probe).result

    after("param k = 2\nparam h = 1 / k", "h")
    assert after("map f = x => h * x") == [0.5, 0.5]
    assert after("param k = 4\nparam h = 1 / k") == [0.25, 0.25]
    assert after("param k = 4\nparam h = 8 / k") == [2, 2]
    assert after("map f = x => h * x", "model.bind(k=1).eval('f([1])').tolist()") == [8]
    assert after("param h = [3, 5]", "'f' in globals()") is False
    assert after("map f = x => h * x") == [3, 5]


def test_a_cell_with_an_error_defines_nothing_and_shows_no_traceback(ipython, capsys):
    assert not ipython.run_cell("%%dia\nlet a = 1\nmap f = centre").success
    shown = capsys.readouterr().out
    assert "<cell>:2:9" in shown
    assert "did you mean center?" in shown
    assert "Traceback" not in shown
    assert "a" not in ipython.user_ns


def test_a_map_shows_its_type_and_its_definitions(ipython):
    model = dia.loads("param β = 2\nmap v(μ, x) = mean(y for y in μ softmax β * dot(x, y))\nmap main = center ◇ v")
    shown = ipython.display_formatter.format(model.main)[0]["text/latex"]
    weight = r"e^{\beta\, \left\langle x, y \right\rangle}\, d\mu(y)"
    assert r"\mathrm{main} &: \mathbb{R}^{d} \rightsquigarrow \mathbb{R}^{d}" in shown
    assert rf"v(\mu, x) &= \frac{{\int y\, {weight}}}{{\int {weight}}}" in shown
    assert r"\mathrm{center}(\mu, x) &= x - \int y \, d\mu(y)" in shown


def test_a_map_built_in_python_shows_its_parts():
    from dia.prelude import attract, center

    shown = ((center + attract) @ (center - attract))._repr_latex_()
    parts = [rf"\left( \mathrm{{center}} {sign} \mathrm{{attract}} \right)" for sign in "+-"]
    assert r" \diamond ".join(parts) in shown


def test_a_measure_shows_as_a_summary(ipython):
    measure = dia.Measure(np.tile([[0.0, 2], [6, 10]], (500, 1)))
    shown = ipython.display_formatter.format(measure)[0]["text/html"]
    assert "1,000 points in R^2" in shown
    assert ">[3, 6]<" in shown
    assert ">5<" in shown  # every point is at that distance from the mean
    assert len(shown) < 2000


@pytest.mark.parametrize(
    ("source", "tex"),
    [
        ("a - (b - c)", r"a - \left( b - c \right)"),
        ("(a + b) / c * d", r"\frac{a + b}{c}\, d"),
        ("(-a)^2", r"{\left( -a \right)}^{2}"),
        ("-a^2", r"-{a}^{2}"),
        ("(a^b)^c", r"{\left( {a}^{b} \right)}^{c}"),
        ("a * -b", r"a\, \left( -b \right)"),
        ("2 * 3", r"2 \cdot 3"),
        ("(-a + b) * c", r"\left( -a + b \right)\, c"),
        ("-a % b * c", r"\left( \left( -a \right) \bmod b \right)\, c"),
        ("A @ (u * v)", r"A\, \left( u\, v \right)"),
        ("W_in[l, :2]", r"{W_{\mathrm{in}}}_{l, {:}2}"),
        ("my_name_", r"\mathrm{my\_name\_}"),
        ("x => mean(x)", r"x \mapsto \mathrm{mean}{\left( x \right)}"),
        ("exp => exp(1)", r"\mathrm{exp} \mapsto \mathrm{exp}{\left( 1 \right)}"),
        ("mean(y for (y, t) in μ if t < s)", r"\frac{\int_{t \lt s} y\, d\mu(y, t)}{\int_{t \lt s} d\mu(y, t)}"),
        ("logmeanexp(y for y in ν)", r"\log \int e^{y}\, d\nu(y)"),
        ("sum(i for i in 0..L)", r"\sum_{0 \leq i \lt L} i"),
    ],
)
def test_a_formula_means_what_its_source_does(source, tex):
    assert Formula().tex(parse_expression(source_of(source, ""))) == tex


def test_the_prelude_and_types_are_valid_tex():
    formulas = [" = ".join(Formula().equation(definition.binding)) for definition in prelude().values()]
    for tex in [*formulas, type_tex("causal R^(2*d) ~> R^3 with position, my_source")]:
        # Matplotlib's TeX lacks a few of MathJax's commands.
        for command, known in (r"\lt", "<"), (r"\mathop", ""), (r"\limits", ""):
            tex = tex.replace(command, known)
        assert MathTextParser("path").parse(f"${tex}$").width > 0
