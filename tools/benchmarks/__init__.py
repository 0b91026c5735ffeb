"""The benchmarks of `make bench`, which time the product against baselines in one run."""
