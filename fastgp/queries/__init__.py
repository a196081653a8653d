"""What is worked out from any factorisation: held-out values, derivatives, relevance and draws."""
