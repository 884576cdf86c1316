"""Score movement from taps on a phone and from stride times, and detect a lasting decline in either.

`tapping` scores each tap with a small network, which `tap_fit` fits, and keeps the mean score of each mode of the test.
`fuzzy` turns those three means into a stage. `gait` measures how much stride time varies. Both `tapping` and `gait`
also reduce a session, which is a sitting or a day, to one number, and `decline` compares those numbers with the
person's own baseline.
"""
