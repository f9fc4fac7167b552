"""The training monitor's adapter. docs/monitor.md is its manual."""
