"""What trainers with layouts of their own say of a model, and the config that follows from it."""
