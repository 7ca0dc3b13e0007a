"""The owner's policy and every decision taken under it. Pure: no I/O, clock or randomness."""
