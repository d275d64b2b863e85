"""Plans and programs: which kernels run, on which buffers, in which chunks. No maths is here."""
