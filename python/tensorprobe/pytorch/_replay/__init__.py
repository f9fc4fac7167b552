"""Runs one call on a device and in float64, for the judge in check/result_judge.h."""
