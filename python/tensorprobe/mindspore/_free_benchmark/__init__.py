"""Runs calls again on slightly different inputs, while the job runs. See docs/free-benchmark.md."""
