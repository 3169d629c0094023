"""The functions of `jsparse`, grouped as NumPy's reference groups them."""
