"""All of the signer's state. Every change is one transaction under one write lock."""
