"""Cryptographic building blocks. All secrets here come from the operating system."""
