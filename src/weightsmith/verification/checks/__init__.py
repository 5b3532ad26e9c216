"""Each check reads a Comparison and says of one aspect whether it agrees, differs or is unknown."""
