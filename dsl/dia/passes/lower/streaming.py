"""A causal stage for the new rows alone. Its integrals run over the tokens seen so far, in tables that are kept."""

from __future__ import annotations

from itertools import count

from dia_runtime.ir import build
from dia_runtime.ir import operations as ops
from dia_runtime.ir.node import CONTEXT, SEEN, Kind, Loop, Node, carrier_of, level, make


def streamed(root: Node) -> Node:
    """It follows hoisting, so what is kept of a token is all that the pairs need of it: for a head, its key and value.

    A table has other rows in each loop that holds it, and at each step. So its tap is given the number and the step of
    every loop around it.
    """
    loops = count()

    def rule(node: Node) -> Node:
        if node.op is ops.TOKEN and node.args[0] is CONTEXT and level(node):
            return build.token(SEEN, level(node))
        if node.op is ops.AT and carrier_of(node.args[1]) is SEEN and carrier_of(node.args[0]) is CONTEXT:
            return build.at(_kept(node.args[0]), node.args[1])
        if node.op is ops.LOOP:
            loop = Loop.of(node)
            number = {_loop_at(level(loop.step)): build.constant(next(loops))}
            updates = tuple(build.substitute(update, number) for update in loop.updates)
            return build.loop(ops.LOOP, loop._replace(updates=updates))
        return node

    return build.rewrite([root], rule)[0]


def _kept(table: Node) -> Node:
    depth = max([level(variable) + 1 for variable in table.free if variable.op in (ops.STEP, ops.STATE)], default=0)
    address = [link for k in range(depth) for link in (_loop_at(k), build.step(k))]
    return make(ops.TAP, (SEEN, table, *address), table.shape, kind=Kind.TABLE)


def _loop_at(level: int) -> Node:
    """Stands for the number of the loop at that level, until the walk comes to it."""
    return make(ops.HOLE, attribute=("loop", level))
