"""A token after a long prompt, and a list of short prompts, in dia and in transformers; and a patch of each head.

    python inside.py [--model NAME [--folder DIR]]

Needs torch and transformers, and downloads the checkpoints. Exits 1 where a goal is missed.
"""

import argparse
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch
import transformers

import dia

MODELS = "distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT, TOKENS, PROMPTS, SHORT = 512, 12, 50, 10
ROUNDS = 7
PAUSE = 0.15  # lets the last contender's thread pool stop spinning
MOST_TOKEN, MOST_LIST = 1.0, 1.2


def medians(*contenders):
    """The median seconds of each contender's runs, which take turns in rounds."""
    seconds = [[] for _ in contenders]
    for _ in range(ROUNDS):
        for runs, times in zip(contenders, seconds, strict=True):
            time.sleep(PAUSE)
            for run in runs:
                start = time.perf_counter()
                run()
                times.append(time.perf_counter() - start)
    return [np.median(times) for times in seconds]


def check(ours, theirs):
    """On random tokens, either side may be 5e-4 of the largest entry away from its own result in float64."""
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-3 * np.abs(theirs).max())


def next_token(model, peer, random):
    """From a token's id to the logits, with the prompt in a stream and in transformers' cache."""
    ids, embedding = random.integers(1000, size=PROMPT + 1), model["embedding"]
    stream, head = model.main.stream(embedding[ids[:-1]]), model["unembed"].stream()
    cache = peer(torch.tensor(ids[None, :-1]), use_cache=True, logits_to_keep=1).cache
    last = torch.tensor(ids[None, -1:])

    def ours():
        return head.append(stream.append(embedding[ids[-1]]))

    def theirs():
        return peer(last, cache=cache, use_cache=True).logits[0, 0].numpy()

    check(ours(), theirs())
    return medians([ours] * TOKENS, [theirs] * TOKENS)


def short_prompts(shortest, longest, model, peer, random):
    """From the tokens' ids to the last hidden states. Transformers pads them to one length."""
    lengths = random.integers(shortest, longest + 1, size=PROMPTS)
    ids, embedding = random.integers(1000, size=(PROMPTS, lengths.max())), model["embedding"]
    mask = torch.tensor(np.arange(lengths.max()) < lengths[:, None])

    def ours():
        return model.main.push([dia.Measure(embedding[row[:length]]) for row, length in zip(ids, lengths, strict=True)])

    def theirs():
        return peer.base_model(torch.tensor(ids), attention_mask=mask, use_cache=False).last_hidden_state

    for _ in range(3):  # the first calls compile
        check(np.concatenate([each.points for each in ours()]), theirs()[mask].numpy())
    return medians([ours], [theirs])


def masked_heads(model, random):
    """A run with one head off and a new mask each time, and a plain run, on a short prompt."""
    context, shape = dia.Measure(model["embedding"][random.integers(1000, size=SHORT)]), model["Q"].shape[:2]
    masked = model.replace("head(l, h)", "mask[l, h] * head(l, h)", mask=np.ones(shape))
    check(masked.main.push(context).points, model.main.push(context).points)
    masks = 1 - np.eye(TOKENS, np.prod(shape)).reshape(-1, *shape)
    runs = [lambda mask=mask: masked.bind(mask=mask).main.push(context) for mask in masks]
    return medians(runs, [lambda: model.main.push(context)] * TOKENS)


def report(name, folder):
    """Whether a goal is missed."""
    if not (folder / "model.dia").exists():
        dia.import_model(name, folder)
    model, random, is_missed = dia.load_pretrained(folder), np.random.default_rng(0), False
    peer = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    print(name)
    for title, timed, most in (
        (f"a token after {PROMPT}", next_token, MOST_TOKEN),
        (f"{PROMPTS} prompts of {SHORT} tokens", partial(short_prompts, SHORT, SHORT), MOST_LIST),
        (f"{PROMPTS} prompts of 5 to 15 tokens", partial(short_prompts, 5, 15), MOST_LIST),
    ):
        ours, theirs = timed(model, peer, random)
        times = f"dia {ours * 1e3:.1f} ms, transformers {theirs * 1e3:.1f} ms"
        print(f"  {title}: {times}; {ours / theirs:.2f}x, goal {most}x", flush=True)
        is_missed |= ours > most * theirs
    masked, plain = masked_heads(model, random)
    print(f"  bind a mask of the heads, and run: {masked * 1e3:.0f} ms; {masked / plain:.2f}x a plain run")
    return is_missed


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", help=f"in place of {' and '.join(MODELS)}")
    parser.add_argument("--folder", type=Path, help="keeps the imported --model between runs")
    options = parser.parse_args()
    torch.set_grad_enabled(False)
    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as scratch:
        if options.model:
            return int(report(options.model, options.folder or Path(scratch)))
        return int(max(report(name, Path(scratch, str(k))) for k, name in enumerate(MODELS)))


if __name__ == "__main__":
    sys.exit(main())
