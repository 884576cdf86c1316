"""The mathematics, on numbers and arrays. It knows no subject, topic or message."""
