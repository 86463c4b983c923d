"""One file for each algorithm, found by its name. No algorithm imports another."""
