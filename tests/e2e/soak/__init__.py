"""Traffic and faults with every answer checked: all at once, and in drawn combinations."""
