"""CERTAIN: uncertainty-aware one-shot adaptation in offline meta-RL (Zhou et al., ICML 2025)."""
