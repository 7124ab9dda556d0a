"""What a server is deployed beside, real or mocked."""
