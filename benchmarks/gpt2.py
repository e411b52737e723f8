"""GPT-2 on 512 tokens, in dia and in transformers: the time of a pass, of starting up, and the peak memory.

    python gpt2.py [--model NAME] [--folder DIR] [--tokens N]

Needs torch and transformers, and downloads the checkpoint. Exits 1 where a goal is missed.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROUNDS = 5
PAUSE = 0.15  # lets the last contender's thread pool stop spinning
TEXT = "The tokens of a transformer are particles, and each layer moves them all at once. "
MOST_RATIO, MOST_SECONDS, MOST_PEAK = 1.2, 5.0, 2.5


def text_of(model, count):
    return "".join(model.tokens(TEXT * (count // 16 + 1))[:count])


def seconds(run):
    time.sleep(PAUSE)
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def start_up(folder, count):
    """In a process of its own: from before `import dia` to the end of the first pass, and then the peak in bytes."""
    start = time.perf_counter()
    import dia

    model = dia.load_pretrained(folder)
    context = model.embed(text_of(model, count))
    model.main.push(context)
    first = time.perf_counter() - start
    for _ in range(2):
        model.main.push(context)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(json.dumps([first, peak]))


def passes(name, folder, count):
    """Median seconds for dia and for transformers, interleaved, once their results agree."""
    import numpy as np
    import torch
    import transformers

    import dia

    torch.set_grad_enabled(False)
    transformers.logging.disable_progress_bar()
    model, peer = dia.load_pretrained(folder), transformers.AutoModel.from_pretrained(name, dtype=torch.float32)
    context = model.embed(text_of(model, count))
    assert len(context.points) == count
    embeddings = torch.tensor(context.points[None])
    runs = (
        lambda: model.main.push(context).points,
        lambda: peer(inputs_embeds=embeddings, use_cache=False).last_hidden_state[0].numpy(),
    )
    for _ in range(2):
        ours, theirs = (run() for run in runs)
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-4 * np.abs(theirs).max())
    return np.median([[seconds(run) for run in runs] for _ in range(ROUNDS)], axis=0)


def report(name, folder, count):
    # Both in other processes, and first: on Linux a child's peak starts from its parent's.
    if not (folder / "model.dia").exists():
        subprocess.run(
            [sys.executable, "-c", "import dia, sys; dia.import_model(*sys.argv[1:])", name, folder], check=True
        )
    command = [sys.executable, __file__, "--start-up", "--folder", folder, "--tokens", str(count)]
    first, peak = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    size = (folder / "weights.safetensors").stat().st_size
    ours, theirs = passes(name, folder, count)
    print(
        f"pass: dia {ours * 1e3:.0f} ms, transformers {theirs * 1e3:.0f} ms; {ours / theirs:.2f}x, goal {MOST_RATIO}x"
    )
    print(f"load, compile and first pass: {first:.2f} s, goal {MOST_SECONDS} s")
    print(f"peak: {peak / 1e6:.0f} MB, weights {size / 1e6:.0f} MB; {peak / size:.2f}x, goal {MOST_PEAK}x")
    return int(ours / theirs > MOST_RATIO or first >= MOST_SECONDS or peak / size >= MOST_PEAK)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="openai-community/gpt2")
    parser.add_argument("--folder", type=Path, help="keeps the imported model between runs")
    parser.add_argument("--tokens", type=int, default=512)
    parser.add_argument("--start-up", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.start_up:
        return start_up(options.folder, options.tokens)
    with tempfile.TemporaryDirectory() as scratch:
        return report(options.model, options.folder or Path(scratch), options.tokens)


if __name__ == "__main__":
    sys.exit(main())
