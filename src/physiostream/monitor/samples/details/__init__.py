"""Each module here holds the fields of one signal that is more than a number. msgspec checks them as it decodes."""
