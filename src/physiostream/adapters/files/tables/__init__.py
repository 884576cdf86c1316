"""This package reads samples from CSV, TSV and workbooks, in whatever layout and locale they were saved.

`cells` turns a file into sheets of numbered rows of text. `reader` finds each sheet's header and picks its `layout`: a
glucose monitor's export (`cgm_exports`), or a person's own long or wide table (`generic`), whose columns `names`
recognises. The layout finds the measurements in each row, still as text. `numbers` then reads their values, `dates`
parses their times, and `zones` turns those into instants.

A cell that could mean two things is decided from the rest of its table. If that fails, the user is asked.
"""
