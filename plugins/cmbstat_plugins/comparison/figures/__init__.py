"""What the figures of several statistics share."""
