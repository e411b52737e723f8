"""Pictures of particles and of sweeps. Matplotlib is imported by the first call that draws."""

from dia.pictures.particles import plot
from dia.pictures.paths import check_picture_path
from dia.pictures.sweeps import plot_sweep

__all__ = ["check_picture_path", "plot", "plot_sweep"]
