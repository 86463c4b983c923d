"""Speed, side by side with d3rlpy. See docs/performance.md."""
