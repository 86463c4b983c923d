"""Returns, true values and estimates from logs."""
