"""What is learnt: architectures, objectives, schedules, and the trained model."""
