"""The typed, structured SSA form that all back ends share."""
