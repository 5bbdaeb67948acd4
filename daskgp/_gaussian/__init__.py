"""The algebra of GP regression: data and hyperparameters in, a posterior out."""
