"""Nearest neighbours: a member for each K."""

from _table import MEDIUM, check_size

import blendr
from blendr.models import Neighbours

ws = blendr.open()
if check_size(ws, "the nearest neighbours", MEDIUM):
    ws.sweep("knn", Neighbours(), k=[5, 40])
