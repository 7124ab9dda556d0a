"""Each file here has a list called PROVIDERS. ../contract.py says what goes in it."""
