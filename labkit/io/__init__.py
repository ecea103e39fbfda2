"""Images, videos and PLY files."""
