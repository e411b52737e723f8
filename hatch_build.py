"""Builds the parser with the package, since Lark takes too long over its tables to do it at each start."""

import tempfile
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from lark import Lark
from lark.tools.standalone import gen_standalone


class ParserHook(BuildHookInterface):
    """Writes `dia_grammar.generated`: the tables, with the code of the Lark release that made them."""

    def initialize(self, version, build_data):
        grammar = Path(self.root, "grammar", "dia.lark").read_text(encoding="utf-8")
        self.folder = tempfile.TemporaryDirectory()
        path = Path(self.folder.name, "generated.py")
        with path.open("w", encoding="utf-8") as out:
            gen_standalone(Lark(grammar, parser="lalr", start=["file", "expression"]), out=out)
        build_data["force_include"][str(path)] = "dia_grammar/generated.py"

    def finalize(self, version, build_data, artifact_path):
        self.folder.cleanup()
