"""Kernel methods, which suit smooth targets."""

from _table import MEDIUM, check_size

import blendr
from blendr.models import GaussianProcess, RandomBasis

ws = blendr.open()
if check_size(ws, "the kernel methods", MEDIUM):
    ws.train("gp", GaussianProcess())
    ws.train("gp_rotated", GaussianProcess(rotate=True))
    ws.train("gp_smooth", GaussianProcess(smooth=True, rotate=True))
    ws.train("random_basis", RandomBasis())
