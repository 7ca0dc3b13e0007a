"""The signer's folder and the files in it."""
