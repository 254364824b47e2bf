"""The target and the folds of the train rows."""
