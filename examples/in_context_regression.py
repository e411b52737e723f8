"""Trains in_context_regression.dia, then tests it on tasks that it hasn't seen.

python examples/in_context_regression.py --out trained.npz
dia run examples/in_context_regression.dia --params trained.npz
"""

import argparse
from pathlib import Path

import numpy as np
import torch

import dia

EXAMPLES, QUERIES = 32, 8


def tasks(count, width):
    """Each task is a new linear function: its examples as a context, further inputs as queries, and their labels."""
    inputs = torch.randn(count, EXAMPLES + QUERIES, width)
    labels = inputs @ torch.randn(count, width, 1)
    context = torch.cat([inputs, labels], -1)[:, :EXAMPLES]
    queries = torch.cat([inputs, torch.zeros_like(labels)], -1)[:, EXAMPLES:]
    return context, queries, labels[:, EXAMPLES:]


def train(module, width, steps):
    optimizer = torch.optim.Adam(module.parameters(), betas=(0.9, 0.95))
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.02, total_steps=steps, cycle_momentum=False)
    for step in range(steps):
        context, queries, labels = tasks(128, width)
        loss = (module(context, queries) - labels).square().mean()
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(module.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        if step % 200 == 0:
            print(f"step {step:4}: loss {loss.item():.4f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", type=int, default=1500)
    parser.add_argument("--out", type=Path, help="an .npz file for the trained params")
    options = parser.parse_args()

    torch.manual_seed(0)
    torch.set_num_threads(1)  # arrays this small gain nothing from more
    model = dia.load(Path(__file__).with_suffix(".dia"))
    module, width = model.main.to_torch(), int(model["d"])
    train(module, width, options.steps)

    # The trained values go back into the model, which runs without PyTorch from here on.
    trained = model.bind(**module.state_dict()).main
    contexts, queries, labels = (part.numpy() for part in tasks(1000, width))
    predictions = np.array([trained(context, query) for context, query in zip(contexts, queries, strict=True)])
    print(f"mean squared error on {len(labels)} fresh tasks: {np.mean((predictions - labels) ** 2):.4f}")
    print(f"when predicting zero: {np.mean(labels**2):.4f}")
    if options.out:
        np.savez(options.out, **module.state_dict())


if __name__ == "__main__":
    main()
