"""The χ² family, the difference test, and any quadratic form."""
