"""Drawing batches from a buffer."""
