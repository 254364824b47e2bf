"""Named feature sets, for any script: `ws.train(..., features="encoded")`. Add your own here."""

from blendr.features import Aggregates, Components, Counts, Neighbourhoods, Pairs, TargetEncoding

FEATURES = {
    "encoded": [Counts(), TargetEncoding(pairs=True)],
    "pairs": [Pairs(), Components()],
    "nearby": Neighbourhoods(),
    "grouped": [Counts(), Aggregates()],
}
