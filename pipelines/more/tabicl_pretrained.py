"""TabICL, a pretrained transformer. Needs the `tabicl` extra, and downloads its weights; slow without a GPU."""

import blendr
from blendr.models import TabICL

ws = blendr.open()
ws.train("tabicl", TabICL())  # with no network: TabICL(checkpoint="path/to/file.ckpt")
