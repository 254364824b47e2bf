# The public names. `__init__.py` reads this file and imports each name on first use.
from blendr import features as features
from blendr import models as models
from blendr.audit.arrays import AuditWarning as AuditWarning
from blendr.blenders.auto import Auto as Auto
from blendr.blenders.averages import Best as Best
from blendr.blenders.averages import Mean as Mean
from blendr.blenders.averages import Median as Median
from blendr.blenders.averages import Rank as Rank
from blendr.blenders.averages import Vote as Vote
from blendr.blenders.base import Blender as Blender
from blendr.blenders.boost import Boost as Boost
from blendr.blenders.exponential import Exponential as Exponential
from blendr.blenders.fixed import Fixed as Fixed
from blendr.blenders.hill import HillClimb as HillClimb
from blendr.blenders.linear import Linear as Linear
from blendr.blenders.optuna_search import Optuna as Optuna
from blendr.blenders.simplex import Simplex as Simplex
from blendr.blenders.stacker import Stacker as Stacker
from blendr.blending import Blend as Blend
from blendr.blending import blend as blend
from blendr.errors import BlendrError as BlendrError
from blendr.errors import InputError as InputError
from blendr.errors import StoreError as StoreError
from blendr.metrics import CustomMetric as CustomMetric
from blendr.prediction.directory import load as load
from blendr.prediction.predictor import Predictor as Predictor
from blendr.workspace import Workspace as Workspace
from blendr.workspace import init as init
from blendr.workspace import open as open

__version__: str
