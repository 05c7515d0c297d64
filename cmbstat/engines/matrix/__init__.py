"""The engine that stores matrices: in memory (`dense`), or on disk (`tiled`)."""
