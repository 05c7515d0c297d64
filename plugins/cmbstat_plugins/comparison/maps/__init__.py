"""The sky that datasets show or predict, and how they see it."""
