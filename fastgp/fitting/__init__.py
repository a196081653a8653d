"""The parameters of one given model: coordinates, an objective on some rows, and the optimisers."""
