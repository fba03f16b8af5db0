"""Gradient descent with large, risk-adaptive steps (Zhang, Wu and Bartlett, ICML 2025), in the log domain.

`fitting.fit` is a whole trial. The step is in `descent`.
"""
