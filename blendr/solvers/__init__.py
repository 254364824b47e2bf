"""Gram matrices, Newton's method and quadratic programs."""
