"""TabM, a strong PyTorch net. Needs `pip install tabm torch`; slow without device="cuda"."""

import blendr
from blendr.models import TabM

ws = blendr.open()
ws.train("tabm", TabM())
