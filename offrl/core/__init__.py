"""Types that every layer shares. Only `agent` imports torch."""
