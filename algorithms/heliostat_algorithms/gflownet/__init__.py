"""GFlowNets on state graphs with cycles (Morozov, Maksimov, Tiapkin and Samsonov, ICML 2025)."""
