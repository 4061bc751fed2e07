"""Other ways to compute a layer, which are faster at some shapes."""
