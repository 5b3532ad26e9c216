"""`convert` as users call it: a conversion, and then its verification if that was asked for."""
