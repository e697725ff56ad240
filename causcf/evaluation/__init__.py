"""How large the effect is, and how well a model measures and ranks it."""
