"""Saves each picture here with 256 colours, in about a third of the bytes."""

from pathlib import Path

from PIL import Image

for path in Path(__file__).parent.glob("*.png"):
    with Image.open(path) as image:
        if image.mode != "P":
            image.convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE, 2, dither=Image.Dither.NONE).save(
                path, optimize=True
            )
