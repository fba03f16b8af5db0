"""Chip placement with diffusion models (Lee, Nguyen, Elzeiny, Deng, Abbeel and Wawrzynek, ICML 2025)."""
