"""All that can cause a signature, and all that an operator can do about it."""
