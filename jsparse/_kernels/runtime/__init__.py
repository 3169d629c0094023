"""The table of primitives, their rules, the loader, and the C++ that all kernels share."""
