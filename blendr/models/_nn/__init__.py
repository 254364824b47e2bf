"""The numpy neural networks, and the optimizer that they share with `GaussianProcess`."""
