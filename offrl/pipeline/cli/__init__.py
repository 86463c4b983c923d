"""The `offrl` command."""
