"""Draws the phase diagram of phase_diagram.dia, with the curve that its boundary nears as d grows."""

import argparse
from pathlib import Path

import numpy as np
from scipy.integrate import quad

import dia
from dia.pictures import plot_sweep


def meeting_time(beta, n):
    """When n orthonormal tokens meet. All their inner products are one γ, which obeys an equation of its own."""

    def speed(gamma):
        return 2 * (1 - gamma) * (1 + (n - 1) * gamma) / (np.exp(beta * (1 - gamma)) + n - 1)

    return quad(lambda gamma: 1 / speed(gamma), 0, 0.999)[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--d", type=int, nargs="+", default=[2, 32, 512], help="a panel for each dimension")
    parser.add_argument("--restarts", type=int, default=16)
    parser.add_argument("--plot", default="phase-diagram.png")
    parser.add_argument("--out", help="an .npz, from which an interrupted run resumes")
    options = parser.parse_args()

    model = dia.load(Path(__file__).with_suffix(".dia"))
    betas = np.linspace(0.1, 9, 90)
    over = {"d": options.d, "β": betas, "seed": range(options.restarts)}
    result = dia.sweep(model, over, {"share": "clustered(μ)"}, average=["seed"], out=options.out)

    panels = {
        f"share of pairs that have met, d = {d}": share.T for d, share in zip(options.d, result["share"], strict=True)
    }
    curve = [meeting_time(beta, model["n"]) for beta in betas], betas
    axes = {"t": model["h"] * result.axes["step"], "β": betas}
    plot_sweep(panels, axes, path=options.plot, overlay={"orthonormal tokens meet": curve})
    print(f"wrote {options.plot}")


if __name__ == "__main__":
    main()
