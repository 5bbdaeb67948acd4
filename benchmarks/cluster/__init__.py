"""The Gaussian process on worker processes."""
