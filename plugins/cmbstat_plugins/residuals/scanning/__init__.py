"""One scan for every residual model: the peak of ln L, an interpolant, and its summaries."""
