"""Predictors: fitted models and blends that predict new rows without a workspace."""
