"""The residual models: each is a few parameters, and how they change a Model."""
