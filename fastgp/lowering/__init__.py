"""A model as a program over one vector θ, and what the data says of each slot."""
