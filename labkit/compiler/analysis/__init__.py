"""Questions about a kernel's IR that several passes ask. Nothing here changes code."""
