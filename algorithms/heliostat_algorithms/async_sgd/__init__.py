"""Asynchronous mini-batching under arbitrary delays (Attia, Gaash and Koren, ICML 2025), and its baselines.

`experiment.Experiment` is a whole trial. The rules for accepting a gradient are in `methods`.
"""
