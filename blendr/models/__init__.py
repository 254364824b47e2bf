"""Models for any table and any task. Each imports its library only when it is fitted."""

from blendr.models.bagging import Bagging as Bagging
from blendr.models.base import Model as Model
from blendr.models.catboost import CatBoost as CatBoost
from blendr.models.estimator import Sklearn as Sklearn
from blendr.models.gaussian_process import GaussianProcess as GaussianProcess
from blendr.models.lightgbm import LightGBM as LightGBM
from blendr.models.linear import SVM as SVM
from blendr.models.linear import Lasso as Lasso
from blendr.models.linear import Linear as Linear
from blendr.models.neighbours import Neighbours as Neighbours
from blendr.models.neural_net import NeuralNet as NeuralNet
from blendr.models.random_basis import RandomBasis as RandomBasis
from blendr.models.realmlp import RealMLP as RealMLP
from blendr.models.self_supervised_net import SelfSupervisedNet as SelfSupervisedNet
from blendr.models.tabicl import TabICL as TabICL
from blendr.models.tabm import TabM as TabM
from blendr.models.trees import AdaBoost as AdaBoost
from blendr.models.trees import ExtraTrees as ExtraTrees
from blendr.models.trees import GradientBoosting as GradientBoosting
from blendr.models.trees import HistGradientBoosting as HistGradientBoosting
from blendr.models.trees import RandomForest as RandomForest
from blendr.models.trees import Tree as Tree
from blendr.models.xgboost import XGBoost as XGBoost
