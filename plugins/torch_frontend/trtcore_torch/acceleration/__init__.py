"""`accelerate`: records the calls of a pipeline, and puts engines in the place of its modules and methods."""
