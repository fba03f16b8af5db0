"""Robust mixtures of experts (Zhang, Xu, Hu and Wang, ICML 2025): an audit, RT-ER, the dual model and certificates.

`experiment.Experiment` is a whole trial. The training losses are in `losses`.
"""
