"""What the adapters share of recording. It imports no framework."""
