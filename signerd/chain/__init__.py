"""Making the books agree with the chain."""
