"""`signerd demo`: a throwaway signer, a seller and an agent, all on loopback."""
