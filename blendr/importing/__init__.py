"""Import of prediction files that were written outside the workspace.

The steps, in order:

1. `source_files` expands paths, directories and globs, and `grouping` groups the files by name.
2. `fragments` reads each file, using `row_matching` and `column_selection`.
3. `merging` combines the fragments of one split, and `assembly` converts and validates a member's arrays.
4. `importer` runs these steps in parallel and stores the members.
"""

from blendr.importing.importer import ImportOutcome, import_files, raise_for_failures
from blendr.importing.options import ImportOptions

__all__ = ["ImportOptions", "ImportOutcome", "import_files", "raise_for_failures"]
