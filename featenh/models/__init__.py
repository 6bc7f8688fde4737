"""Models of speech and noise: their training and their files."""
