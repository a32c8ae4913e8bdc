"""Programs that benchmarks start in another Python environment. They must not import yolight."""
