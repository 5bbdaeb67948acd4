"""Choosing hyperparameters: starting points, and the search from them.

This layer is handed an objective and a parallel map, and knows nothing of tiles.
"""
