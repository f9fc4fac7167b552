"""Runs one of MindSpore's calls again, for check-ops and the free benchmark."""
