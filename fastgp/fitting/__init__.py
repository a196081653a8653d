"""Learning parameters: coordinates, optimisers, restarts, and the choice of a default model."""
