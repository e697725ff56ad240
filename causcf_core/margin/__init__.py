"""Sessions counted by slot and depth, for the discontinuity, its checks and the default model."""
