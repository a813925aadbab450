"""Train neural networks on small devices, in memory that is planned beforehand."""
