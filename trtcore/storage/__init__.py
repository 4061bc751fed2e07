"""What is kept on disk: saved models and graphs, their weights, scales and the cache."""
