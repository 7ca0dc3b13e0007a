"""The whole path of a payment, beside SoftHSM's raw rate in the same run: `python -m benchmarks.speed`."""
