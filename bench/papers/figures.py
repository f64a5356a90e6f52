"""The papers' sample rate, and their figures."""

from pathlib import Path

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

RATE = 8000
PALETTE_SIZE = 64  # colours in a picture, which keeps it small


def create_figure(height: float) -> Figure:
    return Figure((10, height), dpi=90, layout="constrained")


def save_figure(figure: Figure, path: Path) -> None:
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    Image.fromarray(np.asarray(canvas.buffer_rgba())).quantize(PALETTE_SIZE).save(path, optimize=True)
