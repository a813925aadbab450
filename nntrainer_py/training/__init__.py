"""What surrounds the epoch loop: checkpoints, signals, the cache of frozen outputs, and the metrics log."""
