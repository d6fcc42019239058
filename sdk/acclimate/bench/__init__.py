"""Benchmarks and the demo. They drive the code that ships."""
