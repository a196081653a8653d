"""What a fit returns. `Posterior` checks arguments, `Conditioned` computes, and `Prediction` is a distribution."""
