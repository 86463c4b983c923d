"""Simulators: making, restoring and playing them."""
