"""InfoCons (Li, Zhang, Wang and Yang, ICML 2025): which parts of a point cloud drove a classifier's prediction.

`experiment.Experiment` is a whole trial. The explainer is in `bottleneck`.
"""
