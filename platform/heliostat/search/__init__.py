"""Searchers and schedulers as plain logic. They use no Ray, storage or clock, so they can be simulated."""
