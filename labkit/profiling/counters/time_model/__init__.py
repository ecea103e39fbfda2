"""The time model: what a step executes, the machine's limits, the time that they predict, and why."""
