"""Training: objectives, optimisers, the jitted step and the loop."""
