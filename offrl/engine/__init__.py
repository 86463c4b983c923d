"""Replay, kernels, precision and devices: the only user of torch's private parts."""
