"""Has the graph verified after each pass, in every test. Also the `snapshot` fixture: `snapshot(text)` compares a whole
message with the one in tests/snapshots/.
"""

import gc
import itertools
import re
import signal
from pathlib import Path

import pytest

SNAPSHOTS = Path(__file__).parent / "snapshots"
HEADING = "━━━ "


def pytest_addoption(parser):
    parser.addoption("--update-snapshots", action="store_true", help="store each snapshot instead of comparing it")


def pytest_sessionstart():
    from dia.passes import sequence  # only now has typeguard its hook in place
    from dia_runtime.ir.verifier import verify

    sequence.checks.append(verify)
    # A background job inherits SIGINT as ignored, and the tests of Ctrl-C would wait for ever.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Hides the libraries and the tests from the garbage collector, whose every walk over them takes half a second."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(10_000)
        gc.enable()


def pytest_collection_modifyitems(items):
    """The fuzzer has the longest tests. At the end, they would leave the other cores idle."""
    items.sort(key=lambda item: item.path.name != "test_fuzz.py")


def read_snapshots(path):
    text = path.read_text(encoding="utf-8") if path.exists() else ""
    _, *pieces = re.split(f"^{HEADING}(.*)\n", text, flags=re.MULTILINE)
    return {key: body.rstrip("\n") for key, body in zip(pieces[::2], pieces[1::2], strict=True)}


def write_snapshots(path, snapshots):
    path.parent.mkdir(parents=True, exist_ok=True)
    text = "\n".join(f"{HEADING}{key}\n{body}\n" for key, body in sorted(snapshots.items()))
    path.write_text(text, encoding="utf-8", newline="\n")


@pytest.fixture
def snapshot(request):
    """Takes a text or an error; a test may call it several times. Each test module has one file."""
    path = SNAPSHOTS / request.path.relative_to(SNAPSHOTS.parent).with_suffix(".txt")
    test = request.node.nodeid.partition("::")[2]
    calls = itertools.count(1)

    def compare(message):
        __tracebackhide__ = True
        call = next(calls)
        key = test if call == 1 else f"{test} ({call})"
        text, stored = str(message).rstrip("\n"), read_snapshots(path)
        if request.config.getoption("--update-snapshots"):
            # What belongs to a test function that is gone goes too.
            kept = {old: body for old, body in stored.items() if hasattr(request.module, re.match(r"\w+", old)[0])}
            write_snapshots(path, kept | {key: text})
        elif key not in stored:
            pytest.fail(f"no snapshot for {key}; read this, then store it with --update-snapshots:\n{text}")
        else:
            assert text == stored[key]

    return compare
