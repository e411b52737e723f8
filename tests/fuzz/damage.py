"""Damaged source, tables and archives. Each must give a result or a DiaError, and soon."""

import contextlib
import functools
import io
import re
import signal
import zipfile
from pathlib import Path

import numpy as np
import safetensors.numpy

import dia
from dia import files
from fuzz.generate.cases import some_case
from fuzz.oracle.builtins import BUILTINS
from fuzz.oracle.evaluator import parsed
from fuzz.reduce import expressions
from fuzz.ways import state_of

SECONDS = 20  # of the processor's time
EXAMPLES = sorted((Path(__file__).parents[2] / "examples").glob("*.dia"))
TOKEN = re.compile(r"\d+\.?\d*(?:e-?\d+)?(?!\.)|\w+|=>|->|~>|[<>=!]=|\.\.|\S")
NAMES = [*BUILTINS, "stack", "ode", "logmeanexp", "wasserstein", "clusters", "center", "attn", "flow", "id", "μ", "x"]
NUMBERS = ["0", "1", "2", "7", "-1", "0.5", "1e12", "1e308", "1e-320", "(0/0)", "(1/0)", "[1]", "[[1]]", "(1 < 2)"]
THINGS = [
    *NAMES[-9:-2],
    "tanh",
    "[1, 2]",
    "eye(2)",
    "ones(2, 2, 2)",
    "[1][:0]",
    "gaussian(3, 2)",
    "(z => z)",
    "layernorm()",
]
FORMS = [
    *["&($)", "&($, $)", "&($, $, $)"] * 4,
    *[f"($ {sign} $)" for sign in ["+", "*", "/", "%", "@", "^", "◇", "<", "==", "and"]],
    *[
        "&()",
        "&($, seed=$)",
        "($)($)",
        "($)($, $)",
        "($)($, $, $)",
        "(-$)",
        "(not $)",
        "[$, $]",
        "(if $ then $ else $)",
    ],
    *["($)[$]", "($)[$, $]", "($)[$:$]", "($)[::$]", "[$ for h in $..$]", "(h => $)", "((μ, x, s) => $)"],
    *[f"{name}($ for h in $..$)" for name in ["sum", "concat", "stack", "ode", "&"]],
    *[f"mean($ for (x, s) in gaussian(2, 2) {clause} $)" for clause in ["if", "weighted", "softmax", "else"]],
    *["&($ for x in $)", "(let f(a: R^(n, $)) = n in f($))", "(let f(a: R^n -> R^n) : P(R^n) = $ in f($))"],
]
LARGE = re.compile(r"\d{3}|\de\d")  # such a count may rightly take for ever
SIGNS = [*'+-*/%@^◇<>=,:()[]#"\n', "=>", "->", "~>", "==", "..", "for", "in", "if", "else", "let", "map", "not"]
BYTES = [
    b"\0",
    b"\xff",
    b"\n",
    b"\r",
    b",",
    b";",
    b"\t",
    b" ",
    b'"',
    b"#",
    b"-",
    b"e",
    b"nan",
    b"1e999",
    b"\xef\xbb\xbf",
]
TABLES = [
    "x,y,weight,position\n0.5,1,0.25,0\n-2e-3,4,0.75,1\n7,8,1,2\n",
    "\ufeff# a title\r\n;x;y;label\r\n0;1,5;2,5;a\r\n1;3,25;-4;b\r\n\r\n",
    "1.0e+00 2.0e+00 3.0e+00\n4.0e+00 5.0e+00 6.0e+00\n",
    '"name"\t"x"\t"Weight"\n"a, b"\t1\t2\n"c ""d"""\t3\t4\n',
]


class Hang(BaseException):
    pass


@contextlib.contextmanager
def in_time(seconds):
    def stop(*_):
        raise Hang

    before = signal.signal(signal.SIGPROF, stop)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, before)


def damaged_text(text, random):
    """Most changes keep the kind of a token, so that they get past the parser."""
    for _ in range(random.choice([1, 1, 1, 2, 3])):
        tokens = list(TOKEN.finditer(text))
        if not tokens:
            break
        token, other = random.choice(tokens), random.choice(tokens)
        words = [word[0] for word in tokens if word[0][0].isalpha()] or NAMES
        like = random.choice([NUMBERS, NAMES, words, words]) if token[0][0].isalnum() else SIGNS
        start, end = token.span()
        match random.randrange(10):
            case 0:
                text = text[: random.randrange(len(text))]
            case 1:
                text = text[:start] + text[end:]
            case 2:
                text = text[:start] + text[other.start() : other.start() + 30] + text[start:]
            case 3:
                text = text[:start] + chr(random.choice([0, 0x1B, 0xA0, 0xB2, 0x301, 0xD800, 0x1F600])) + text[start:]
            case _:
                text = text[:start] + f" {random.choice(like)} " + text[end:]
    return text


def transplanted(text, random):
    """An expression in the place of another: it parses, and seldom has the right type."""
    spans = [node.span for node in expressions(parsed(text))]
    old, new = random.choice(spans), random.choice(spans)
    graft = random.choice([new.text, new.text, random.choice(NUMBERS), f"{random.choice(NAMES)}({old.text})"])
    return f"{text[: old.start]}({graft}){text[old.end :]}"


def nonsense(random, depth, words):
    """An expression that parses, made with no regard to types."""
    if depth == 0 or random.random() < 0.25:
        return random.choice(random.choice([NUMBERS, THINGS, words, words]))
    return re.sub(
        "[$&]",
        lambda hole: nonsense(random, depth - 1, words) if hole[0] == "$" else random.choice(NAMES),
        random.choice(FORMS),
    )


def try_nonsense(random, notes):
    """Whether a model with such an expression in it has a value, or a map that runs."""
    depth, is_map = random.choice([1, 1, 2, 2, 3]), random.random() < 0.6
    body = nonsense(random, depth, ["x", "x", "μ", "s", "x[0]", "h"] if is_map else ["[1, 2]", "2", "h", "center"])
    text = f"param h = 2 map main(μ, x, s) = x + 0 * sum({body})" if is_map else f"param h = 2 let main = {body}"
    notes.append(text)
    try:
        with in_time(SECONDS):
            main = dia.loads(text)["main"]
            if isinstance(main, dia.Map) and not LARGE.search(text):
                str(main.pipeline), main.push([[0.5, 1], [2, -1], [0, 0]])
    except dia.DiaError:
        return False
    return True


def try_source(random, notes):
    """Whether a damaged program ran. `notes` gets what is needed to repeat it."""
    case = some_case(random)
    text, values = (random.choice(EXAMPLES).read_text("utf-8"), {}) if random.random() < 0.15 else (case.text, None)
    text = random.choice([damaged_text, transplanted])(text, random)
    notes.append(text)
    try:
        with in_time(SECONDS):
            main = dia.loads(text, **(case.values if values is None else values)).main.using(backend="numpy")
            str(main.type), str(main.pipeline)
            if not LARGE.search(text):
                assert np.isfinite(main.lift(state_of(case)).context.points).all()
    except dia.DiaError as error:
        assert str(error).startswith("error: ")
        return False
    return True


def damaged_bytes(data, random):
    for _ in range(random.choice([1, 1, 2, 4])):
        start = random.randrange(len(data) + 1)
        end = start + random.choice([0, 1, 1, 2, 8])
        digits = bytes(random.choices(b"0123456789", k=random.choice([1, 1, 12])))
        data = random.choice(
            [
                data[:start],
                data[:start] + data[end:],
                data[:start] + data[random.randrange(start + 1) : end] + data[start:],
                *[data[:start] + new + data[end:] for new in (random.choice(BYTES), digits)],
                *[data[:start] + random.randbytes(end - start) + data[end:]] * 3,
            ]
        )
    return data


def saved(array):
    np.save(stream := io.BytesIO(), array)
    return stream.getvalue()


def zipped(members, compression):
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(f"{name}.npy"), data, compression)
    return stream.getvalue()


def damaged_file(random):
    """A suffix, and the bytes."""
    damage = functools.partial(damaged_bytes, random=random)
    points = np.arange(6).reshape(3, 2).astype(random.choice(["f8", "f4", "f2", "i2"]))
    arrays = {"points": points, "weights": np.ones(3), "query": points[:1], "query_positions": np.ones(1)}
    members = {name: saved(array) for name, array in arrays.items()}
    compression = random.choice([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
    match random.randrange(7):
        case 0:
            return ".npy", damage(saved(points))
        case 1:
            return ".npz", damage(zipped(members, compression))
        case 2:  # the archive is sound, so its checksums let the damage through
            name = random.choice(list(members))
            return ".npz", zipped(members | {name: damage(members[name])}, compression)
        case 3:
            return ".safetensors", damage(safetensors.numpy.save(arrays))
    return random.choice([".csv", ".csv", ".tsv", ".txt"]), damage(random.choice(TABLES).encode())


def try_file(random, notes, folder):
    """Whether some reader took a damaged file."""
    suffix, data = damaged_file(random)
    notes.append(f"{suffix} {data!r}")
    path = Path(folder) / f"damaged{suffix}"
    path.write_bytes(data)
    taken = False
    for read in files.read_state, files.read_array, files.read_query, files.read_params:
        with in_time(SECONDS), contextlib.suppress(dia.DiaError):
            read(path)
            taken = True
    return taken
