"""Reading tables as people save them: dialects, column types and ids."""
