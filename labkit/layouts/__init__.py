"""Where a value lives, as plain descriptions that know nothing of the IR."""
