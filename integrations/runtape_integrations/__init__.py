"""Everything that knows a vendor's SDK. Importing a package here does not import that SDK."""
