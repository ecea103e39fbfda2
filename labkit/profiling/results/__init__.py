"""What is kept of a measurement: records, the results frame and its file."""
