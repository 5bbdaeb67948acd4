"""The algebra of GP regression, after Rasmussen and Williams, algorithm 2.1."""
