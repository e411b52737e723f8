"""Where the tests find the checkout's files."""

from pathlib import Path

ROOT = Path(__file__).parent.parent
EXAMPLES = ROOT / "examples"
CONFORMANCE = ROOT / "tests" / "conformance"
DATA = ROOT / "tests" / "data"
