"""What an agent may ask or tell the signer, apart from asking for a signature."""
