"""Drawing batches, offline and online runs, and collecting."""
