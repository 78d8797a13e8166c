"""Tables as people save them: one reader for every workflow, and the writers for `map`."""
