"""Everything that calls isl. The rest of halo passes expression nodes in and gets nodes or numbers back."""
