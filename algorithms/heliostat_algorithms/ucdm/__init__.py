"""UCDM: an open-set classifier from class names and unlabelled images (Du et al., ICML 2025)."""
