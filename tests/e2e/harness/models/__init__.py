"""Models and configs for tests to serve, and their expected answers."""
