"""Choosing hyperparameters: starting points, and the search from them.

This layer is handed a likelihood, and knows nothing of factors or tiles.
"""
