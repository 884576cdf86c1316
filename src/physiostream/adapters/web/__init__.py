"""This package serves the dashboard and the HTTP API from a child process, so that no request holds up the engine.

`launch` opens the port and starts the child. The child begins in `process`, and `app` puts its server together.
A request first passes `auth`, which takes the staff's token or one of the `participant_keys`, and then reaches a route
in `staff_api` or `participant_api`. Routes go through `backend`, which reads the store itself but asks the engine for
every change.

The responses are built by `people` (one person), `cohort` (everybody), `alerts`, `charts`, `samples_and_readings`
(stored samples and readings), `status` (health and metrics) and `event_stream` (live events), and encoded by
`responses`. The page itself is in `static/`.

Import nothing here: the child imports this package before it has any use for the libraries.
"""
