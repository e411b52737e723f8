"""The state of one check, and how it reports: what every rule shares."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import attrs

from dia.check.addresses import Address, Application, Site
from dia.check.limits import MAX_STEPS
from dia.check.reads import Reads, Signature
from dia.check.recipes import Given, Replacement
from dia.check.solver import Solver
from dia.check.trail import Draw, Drawing, Trail
from dia.check.values import Builtin, Closure, MapValue, MeasureValue, Operand, Scope, Value, Variables
from dia.syntax import tree
from dia_runtime.errors import CheckError, Label, Source, Span
from dia_runtime.ir.node import Kind, Node
from dia_runtime.ir.size import Polynomial, Size, space


@attrs.frozen
class Input:
    """A param, a memory or a value from Python. `node` is its array or its table."""

    keyword: str  # param, memory, or nothing for a value from Python
    name: str
    span: Span
    node: Node


@attrs.frozen
class Use:
    """A call that a replacement takes over if it `matches`, with the carrier of the tokens that it is applied to."""

    replacement: Replacement
    matches: Node
    address: Address
    carrier: Node | None


class Checker(ABC):
    def __init__(self) -> None:
        self.solver = Solver()
        # By key, which is the name unless two inputs share one.
        self.inputs: dict[str, Input] = {}
        self.values: dict[str, Given] = {}
        self.size_keys: set[str] = set()  # the params whose values the graph was built for
        self.guessed = False  # a condition on sizes had no value, and the graph doesn't show it
        self.guesses = True  # or else such a condition is given up
        self.presumed = False  # the graph serves for a type, but some values would give another: it proves nothing
        self.forked = False  # such a condition chooses between maps, so a chain may come to have other factors
        self.wants_graph = True  # or else only types and errors, and one term of a range may stand for all

        self.steps, self.budget = 0, MAX_STEPS
        self.source: Source | None = None  # the file being checked, whose spans are shown even if it is a library
        self.site: Span | None = None  # the innermost call that the user wrote
        self.applying = 0
        self.called: set[tree.Expression] = set()  # the bodies of functions that were evaluated without an error
        self.reduced: Span | None = None  # what stands straight under sum, mean, max or min, and so is entrywise
        self.ambiguous = False  # something was refused for its two readings
        self.trail: Trail = (None,)
        self.draws: list[Draw] = []  # once for each time that one is evaluated
        # None unless addresses are asked for: with them, two uses of a map can't share their work.
        self.address: Address | None = None
        self.applications: dict[Address, Application] = {}
        self.watched: frozenset[str] = frozenset()  # the names whose applications get a tap
        self.ranks: dict[Hashable, int] = {}  # of the paths to those, in the order in which they were met
        self.uses: list[Use] = []
        self.drawing = Drawing()
        self.is_noisy = False  # some noise has been met
        self.noises: dict[Hashable, int] = {}  # the number of each draw, by its address
        self.places: dict[Node, Span] = {}  # of integrals
        # The length of `[… for y in μ]`: by its `count` integral, its carrier, or the name of a memory.
        self.counted: dict[Node | str, Size] = {}
        self.carriers: dict[Node, Node] = {}  # what the context's will be, where that is known
        self.uncounted: dict[Size, tuple[Node, Span]] = {}  # by the symbol that stands in for it until then

        self.results: dict[Hashable, Any] = {}
        self.signatures: dict[tuple[MapValue, Size | None], Any] = {}
        self.placeholders: dict[tuple[Node, Size], MeasureValue] = {}
        self.reads: dict[Node, Reads] = {}
        self.statics: dict[Node, Any] = {}
        self.spare_width: Polynomial | None = None

    @abstractmethod
    def evaluate(self, expression: tree.Expression, scope: Scope) -> Value: ...

    @abstractmethod
    def call(self, callee: Operand, arguments: Sequence[Operand], named: dict[str, Operand], span: Span) -> Value: ...

    @abstractmethod
    def signature(self, map: MapValue, width: Size) -> Signature: ...

    def operand(self, expression: tree.Expression, scope: Scope) -> Operand:
        return Operand(self.evaluate(expression, scope), expression.span)

    def spend(self, span: Span) -> None:
        self.steps += 1
        if self.steps > self.budget:
            raise self.error(
                f"this takes over {self.budget:,} operations once its definitions are inlined, which is the limit",
                span,
                hints=["f^k and stack(…) repeat a map without copying it"],
            )

    def is_visible(self, span: Span) -> bool:
        return not span.source.library or span.source is self.source

    def visible(self, span: Span) -> Span:
        """The span, or the user's call if it lies in a library."""
        return span if self.is_visible(span) else self.site or span

    def error(self, message: str, *places: Span | Label, hints: Sequence[str] = ()) -> CheckError:
        labels = [place if isinstance(place, Label) else Label(place) for place in places]
        if self.site is None or self.is_visible(labels[0].span):
            return CheckError(message, labels, hints)
        first = labels[0].span
        notes = [f"{label.span.excerpt()} {label.text}" for label in labels if label.text]
        where = "; ".join(notes) or first.excerpt()
        return CheckError(message, [Label(self.site)], [f"in {first.source.name}, line {first.line}: {where}", *hints])

    def two_readings(self, message: str, place: Span | Label, hints: Sequence[str]) -> CheckError:
        """The error for what is well typed, but could mean two things. The hints have the words for each."""
        self.ambiguous = True
        return self.error(message, place, hints=hints)

    @contextmanager
    def at(self, site: Span | None) -> Iterator[None]:
        outer, self.site = self.site, site
        try:
            yield
        finally:
            self.site = outer

    @contextmanager
    def reducing(self, expression: tree.Expression) -> Iterator[None]:
        while isinstance(expression, tree.Parenthesised):
            expression = expression.inner
        outer, self.reduced = self.reduced, expression.span
        try:
            yield
        finally:
            self.reduced = outer

    def below(self, link: Site | Node) -> Address | None:
        return self.address and self.address / link

    @contextmanager
    def addressed(self, address: Address | None) -> Iterator[None]:
        outer, self.address = self.address, address
        try:
            yield
        finally:
            self.address = outer

    def supposing(self, condition: Node) -> AbstractContextManager[None]:
        return self.addressed(self.address and self.address.supposing(condition))

    @contextmanager
    def drawing_as(self, drawing: Drawing) -> Iterator[None]:
        outer, self.drawing = self.drawing, drawing
        try:
            yield
        finally:
            self.drawing = outer

    @property
    def whereabouts(self) -> Hashable:
        """All that a result depends on besides its operands."""
        return self.address, self.drawing if self.is_noisy else None

    @property
    def around(self) -> Variables:
        """What noise would vary over here, though no operand may: the token, and the steps of the loops around."""
        links = [self.drawing.row, *(self.address.path if self.address else ())]
        return frozenset[Node]().union(*[link.free for link in links if isinstance(link, Node)])

    @contextmanager
    def along(self, trail: Trail) -> Iterator[None]:
        outer, self.trail = self.trail, trail
        try:
            yield
        finally:
            self.trail = outer

    @contextmanager
    def tentatively(self, keep: bool = True) -> Iterator[None]:
        """Forgets the sizes solved within, on an error or where they aren't to be kept."""
        count, kept = len(self.solver.solved), False
        try:
            yield
            kept = keep
        finally:
            if not kept and len(self.solver.solved) > count:
                while len(self.solver.solved) > count:
                    self.solver.solved.popitem()
                self.results.clear()
                self.signatures.clear()

    def space(self, node: Node) -> str:
        return space(self.solver.shape(node))

    def describe(self, value: Value) -> str:
        """What a value is, to follow "is" in a message."""
        match value:
            case Node(kind=Kind.ARRAY):
                return f"in {self.space(value)}" if value.shape else "a number"
            case MeasureValue():
                return "a measure"
            case MapValue():
                return "a map"
            case Closure() | Builtin():
                return "a function"
        return "a truth value"

    def label(self, operand: Operand) -> Label:
        return Label(operand.span, f"is {self.describe(operand.value)}")
