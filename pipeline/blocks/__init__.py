"""What algorithms are built from, and the one home of precision, kernels and graph capture."""
