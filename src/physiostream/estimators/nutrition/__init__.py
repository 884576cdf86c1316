"""Screen for malnutrition, from weights, lab results, body measurements and answers that each arrive in their own time.

`weight_loss` guards against wrong weighings, and measures the loss over several spans. `malnutrition` remembers each
fact until it expires, and turns what is known into PG-SGA points and the GLIM criteria. `lab_trend` compares lab
results with the person's own earlier ones. `pg_sga_network` optionally predicts the PG-SGA category from measurements
alone, with networks that `pg_sga_fit` fits on a site's own assessments.

Times are in Unix milliseconds, and NaN is unknown.
"""
