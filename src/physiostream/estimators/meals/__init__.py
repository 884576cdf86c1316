"""Estimate what a meal will do to glucose, and measure what it did.

`glycemic_index` predicts each food's glycemic index (GI) from its nutrients, and adds the foods up into a meal's GI and
glycemic load. `gi_fit` fits and judges its networks. `glucose_kernels` then follows the glucose stream, and measures
the area above baseline in the two hours after each meal, learns the person's response to load from the clean ones, and
keeps the day's sums. `load_response` offers that learning on its own, as a small immutable object.
"""
