"""params.yaml, resolved into a grid."""
