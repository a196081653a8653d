"""Which model: moves propose candidates, one criterion compares them, and one schedule races them."""
