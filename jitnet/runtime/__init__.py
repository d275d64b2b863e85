"""What passes are written with, and what runs them: the compiler, vectors, chunks and threads."""
