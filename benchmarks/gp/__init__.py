"""The Gaussian process on one machine."""
