"""Triangle and tetrahedral meshes as plain arrays: their relations, and their division into patches."""
