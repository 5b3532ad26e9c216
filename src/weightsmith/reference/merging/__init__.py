"""An adapter and its base as one source, merged as it is read. It shares nothing with the converter's merge."""
