"""The signer daemon and the commands that operate it."""
