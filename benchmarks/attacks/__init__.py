"""What each layer of defence is worth against a hijacked agent. Run it with `python -m benchmarks.attacks`."""
