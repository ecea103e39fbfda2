"""The CPU back end: our vectorizer, then LLVM."""
