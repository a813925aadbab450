"""A training step as plain data: tensors, kernel calls, and the Manager that records them."""
