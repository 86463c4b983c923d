"""One thin module per DVC stage: load, call, save."""
