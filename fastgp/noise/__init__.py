"""What a fit leaves unexplained: noise that varies, heavy tails, wild values and duplicated rows."""
