"""Benchmarks of exported predictors."""
