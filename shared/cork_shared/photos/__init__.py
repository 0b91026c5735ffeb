"""Discovery and decoding of photo files."""
