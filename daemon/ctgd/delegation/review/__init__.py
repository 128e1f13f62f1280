"""Reviews: fresh readers of an exact change, and one verdict."""
