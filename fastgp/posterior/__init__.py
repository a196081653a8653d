"""What a fit returns: a latent predictor, a predictive distribution, and the queries on them."""
