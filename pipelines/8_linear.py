"""Ridge or logistic regression, as the target needs: a member for each penalty."""

import blendr
from blendr.models import Linear

ws = blendr.open()
ws.sweep("linear", Linear(), alpha=[0.1, 100])
