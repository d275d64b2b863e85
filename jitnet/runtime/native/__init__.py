"""What lies under the kernels: compiling, linking, caching and threads. No maths is here."""
