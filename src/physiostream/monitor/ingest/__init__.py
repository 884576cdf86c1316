"""This package takes a message from its bytes to the log. A sample can be refused at each of four steps.

1. `intake.py` reads the topic, and has `decode.py` or one of the `formats` turn the payload into records.
2. `samples/sample.py` checks each record. `clockless.py` first gives a time to one that has only an uptime, and
   `untimed.py` keeps apart those whose times count from their arrival.
3. `admission.py` checks who may send and for which times, using the `roster.py`.
4. `store_samples.py` compares the sample with those in the log, and stores it if it is new.

Each refusal becomes a `Reject` event and affects no other sample. `receipts.py` tells devices what was stored.
"""
