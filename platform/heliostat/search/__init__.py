"""Plain logic of a search: no Ray, storage or clock."""
