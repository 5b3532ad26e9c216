"""One module for each kind of quantised weight. They share nothing with the converter's codecs."""
