//! Sources, sinks and their formats.
