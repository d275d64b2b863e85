"""Benchmarks: the `bench_*` modules are the asv suite, and `race` compares jitnet with peers."""
