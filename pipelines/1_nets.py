"""Neural nets. They err differently from trees, so a blend gains much from them."""

from _table import MEDIUM, check_size

import blendr
from blendr.models import NeuralNet

ws = blendr.open()
if check_size(ws, "the plain nets", MEDIUM):
    ws.train("net", NeuralNet())
    ws.sweep("net_rough", NeuralNet(layers=[64, 64], roughness=3, dropout=0, learning_rate=0.005), seed=[0, 1])
    ws.train(
        "net_narrow", NeuralNet(layers=[64, 64, 64], roughness=0.3, dropout=0, learning_rate=0.005, weight_decay=0.5)
    )
    ws.train("net_smooth", NeuralNet(layers=[128, 128, 128], roughness=0), seeds=2)
    ws.train("net_pairs", NeuralNet(roughness=0.3), features="pairs")
    ws.train("net_nearby", NeuralNet(), features="nearby")
