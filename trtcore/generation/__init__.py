"""Text generation with no framework: a model's step, the choice of each token, and the loop over both."""
