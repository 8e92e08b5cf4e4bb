"""Benchmarks. Speed and memory targets are ratios measured within one run."""
