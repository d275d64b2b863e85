"""Time jitnet beside PyTorch, JAX and ONNX Runtime: `python -m asv_benches.race --help`.

`contenders/` has no `__init__.py` on purpose. asv imports every regular package below
`asv_benches/`, and its suite must run where the peers are not installed.
"""
