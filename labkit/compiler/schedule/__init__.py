"""The cost model, which fills in what a loop's `LoopPlan` leaves open. Nothing here changes code."""
