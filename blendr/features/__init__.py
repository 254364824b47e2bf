"""Steps that make features, and the preparation that turns any table into numbers."""

from blendr.features.arithmetic import Pairs as Pairs
from blendr.features.arithmetic import Transform as Transform
from blendr.features.columns import BestColumns as BestColumns
from blendr.features.columns import Columns as Columns
from blendr.features.columns import RandomColumns as RandomColumns
from blendr.features.components import Components as Components
from blendr.features.exact_values import Digits as Digits
from blendr.features.exact_values import NumbersAsCategories as NumbersAsCategories
from blendr.features.exact_values import Roundings as Roundings
from blendr.features.extra_statistics import ExtraStatistics as ExtraStatistics
from blendr.features.feature_search import FeatureSearch as FeatureSearch
from blendr.features.function import Function as Function
from blendr.features.neighbourhoods import Neighbourhoods as Neighbourhoods
from blendr.features.statistics import Aggregates as Aggregates
from blendr.features.statistics import Counts as Counts
from blendr.features.target_encoding import TargetEncoding as TargetEncoding
