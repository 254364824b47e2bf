"""scikit-learn's other learners."""

import blendr
from blendr.models import SVM, AdaBoost, GradientBoosting, HistGradientBoosting, Lasso, Tree

ws = blendr.open()
ws.train("hist_boosting", HistGradientBoosting())
ws.train("gradient_boosting", GradientBoosting())
ws.train("adaboost", AdaBoost())
ws.train("tree", Tree())
ws.train("lasso", Lasso())
ws.train("svm", SVM())
