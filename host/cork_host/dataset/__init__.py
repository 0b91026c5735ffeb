"""A directory of labeled pieces: its layout, and measuring it through a cache."""
