"""What `dia show --ir` says of a map: its graph as the checker made it, and after each pass."""

from __future__ import annotations

from collections.abc import Iterator

from dia.api.map import Map
from dia.check import elaborate
from dia.passes.sequence import passes_for, pipelines
from dia.passes.simplify.repetition import counts_in
from dia_runtime.ir.node import Node
from dia_runtime.ir.printer import Listing


def listing(map: Map) -> Iterator[str]:
    elaborated, shown = elaborate.symbolic(map._term, addressed=True), list[Node]()
    yield "applications"
    yield from (f"  {address}" for address in elaborated.applications)
    for name, pipeline in pipelines(elaborated.stages, passes_for(map._settings.simplify), counts_in(elaborated)):
        before, shown = shown, [stage.result for stage in pipeline.stages]
        yield f"after {name}" + ": no change" * (shown == before)
        for number, stage in enumerate(pipeline.stages if shown != before else (), 1):
            yield f"  stage {number}: {stage.label}"
            yield from (f"    {line}" for line in Listing(stage.result).lines)
