"""File input and output: the atomic writer, delimited text, and NumPy files from untrusted sources."""
