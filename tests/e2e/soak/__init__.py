"""The soak: every kind of traffic and fault at once, with every answer checked."""
