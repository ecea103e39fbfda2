"""Where the time goes: each loop is timed, and its lines are sampled from the very code that is timed."""
