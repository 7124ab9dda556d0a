"""One suite for every backend. contract.py says what a file in providers/ must give."""
