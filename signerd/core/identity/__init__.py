"""The certificate authority, its certificates, and whom each stands for."""
