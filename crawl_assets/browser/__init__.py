"""Form login and JavaScript rendering. Imported only for sites that use them."""
