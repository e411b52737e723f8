"""Judges derivatives by differences of the oracle, and then to the last digits by PyTorch's autograd."""

import functools

import numpy as np

import dia
from fuzz.judge import AGREED, COSTLY, ILL_CONDITIONED, UNSPECIFIED, Disagreement, Runs, difference, merged, reporting
from fuzz.oracle import evaluator, rounding
from fuzz.oracle.derivatives import STENCILS, derivatives

BUDGET = 60_000
CONSISTENT, ALLOWED, BY_AUTOGRAD = 2e-5, 1e-4, 1e-8  # each a share of the largest entry, or of 1
REFUSED = "set aside: it has no derivative"
_REFUSALS = ("needs a first variation", "can't pass through ode", "couples over", "a separate pushforward")


class DerivativeTrial(Runs):
    @functools.cached_property
    def expected(self):
        """The rows, or why there are none. The stencils agree only where the map is smooth."""
        case, found = self.case, []
        context, places = merged(case.context)
        given = {name: merged(tokens)[0] for name, tokens in case.memories.items()}
        given |= {name: np.array(value, float)[()] for name, value in case.values.items()}
        queries = list(zip(case.queries, case.query_positions.tolist(), strict=True))
        for stencil in STENCILS:
            try:
                with rounding.evaluation(BUDGET) as notes:
                    rows = evaluator.lift(case.text, given, context, queries, derivatives(stencil))
            except rounding.TooCostly:
                return COSTLY
            if rows is None or notes.gaps or notes.may_fault:
                return UNSPECIFIED
            found.append(np.concatenate([rows[places[places >= 0]], rows[len(context.positions) :]]))
            if np.abs(found[-1] - found[0]).max() > CONSISTENT * max(1, np.abs(found[0]).max()):
                return ILL_CONDITIONED
        return found[0]

    def verdicts(self, ways):
        yield from super().verdicts(ways)
        if self.possible(["torch"]) and self.case.form in ("query", "wgrad"):
            yield "autograd", self.run("autograd")

    def run(self, way):
        if isinstance(self.expected, str):
            return self.expected
        try:
            found = self.outcome("numpy" if way == "autograd" else way, self.state)
        except Disagreement as failure:
            if failure.kind.startswith("refused") and any(words in str(failure) for words in _REFUSALS):
                return REFUSED
            raise
        if isinstance(found, dia.RunError):
            raise Disagreement(way, "a fault too many", found)
        real = np.flatnonzero(self.state.context.weights)
        found = found[[*real, *range(len(self.case.context.points), len(found))]]
        expected, share = self.expected, ALLOWED
        if way == "autograd":
            with reporting(way):
                found, expected, share = found[: len(real)], self.by_autograd(real), BY_AUTOGRAD
        allowed = np.full(expected.shape, share * max(1, np.abs(expected).max()))
        if not (np.abs(found - expected) <= allowed).all():
            raise difference(way, found, expected, allowed)
        return AGREED

    def by_autograd(self, real):
        """Through the module of F itself, in which no derivative is written."""
        import torch

        model, context = dia.loads(self.case.text, **self.case.values), self.state.context
        points, weights, positions = (
            torch.tensor(x[real]) for x in (context.points, context.weights, context.positions)
        )
        module = model["F"].using(backend="numpy").to_torch()
        run = functools.partial(module, weights=weights, positions=positions, memory=dict(self.state.memory))
        moving = points.clone().requires_grad_()
        moved = run(moving) if self.case.form == "wgrad" else run(points, moving, query_positions=positions)
        values = torch.sin(moved @ torch.tensor(model["a"])) + 0 * moving.sum(-1)
        shares = weights if self.case.form == "wgrad" else torch.ones_like(weights)
        return (torch.autograd.grad(values @ shares, moving)[0] / shares[:, None]).numpy()
