"""`labkit diagnose --gpu`: checks each feature on a GPU against the CPU, and times some workloads."""
