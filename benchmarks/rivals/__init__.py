"""The FLSP paper's Tables 4 and 5, beside the forecasters that a user would otherwise pick."""
