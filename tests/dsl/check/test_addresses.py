"""Each application of a map has an address of its own, the same for a token and for its copy in the context."""

import pytest

import dia
from dia.check import elaborate
from dia.check.statements import Elaborator

SOURCE = "map f(μ, x) = tanh(x) + mean(μ)\nmap g(a)(μ, x) = a * x\nmap main = "


def addresses(text, width=2):
    term = dia.loads(SOURCE + text).main._term
    with elaborate.checking():
        elaborator = Elaborator()
        found = elaborate.elaborated(elaborator, elaborate.map_of(elaborator, term), width, term.expression.span, True)
    return [str(address) for address in found.applications]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("f", ["the map itself"]),
        ("f ◇ f", ["f (3:16)", "f (3:12)"]),
        ("f + f", ["f (3:12)", "f (3:16)", "the map itself"]),
        ("f^9", ["[step0]", "the map itself"]),
        ("(f ◇ f)^9", ["[step0] / f (3:17)", "[step0] / f (3:13)", "[step0]", "the map itself"]),
        ("(μ, x) => f(μ, x) - f(μ, x)", ["f(μ, x) (3:22)", "f(μ, x) (3:32)", "the map itself"]),
        (
            "(μ, x) => sum(f(μ, x) for i in 0..2)",
            ["[0] / f(μ, x) (3:26)", "[1] / f(μ, x) (3:26)", "the map itself"],
        ),
        ("(f^2)^3", ["[step0] / [step1]", "[step0]", "the map itself"]),
    ],
)
def test_the_addresses_in_a_map(text, expected):
    assert addresses(text) == addresses(text, width=5) == expected


def test_a_factor_has_one_address_for_the_query_and_the_context():
    """Here the chain is applied to a point that is no token, so each factor is evaluated twice."""
    found = addresses("(μ, x) => (f ◇ f ◇ f)(μ, 2 * x)")
    assert len(found) == 3 + 2


def test_the_terms_of_a_range_have_an_address_each():
    assert len(addresses("sum(g(h) for h in 0..4)")) == 4 + 1


def test_a_check_that_asks_for_no_addresses_shares_its_work():
    lines = [f"map f{k + 1} = f{k} + f{k}" for k in range(60)]
    f = dia.loads("\n".join(["map f0 = id / 2^60", *lines, "map main = f60"])).main
    assert f.push([3.0]).points[0, 0] == 3
