"""Differentiation, from graph to graph. What comes out is an ordinary graph, which can be differentiated again.

An *input* is any node that is taken as a leaf: an array, a table, or a carrier, which stands for its weights. The
cotangents of tables are per unit mass: with the weights w, a cotangent C of a table T means dL = Σ wⱼ ⟨Cⱼ, dTⱼ⟩. So the
transpose of a mean is again a mean, and has a value at queries too. A carrier's tangent is the table of dwⱼ / wⱼ, so
its cotangent is the first variation.
"""

from dia_runtime.derivatives.tangents import forward
from dia_runtime.derivatives.transposition import reverse
from dia_runtime.ir.pullbacks import NoDerivative

__all__ = ["NoDerivative", "forward", "reverse"]
