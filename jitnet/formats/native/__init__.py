"""jitnet's own format: one safetensors file with a JSON description, set out in docs/files.md."""
