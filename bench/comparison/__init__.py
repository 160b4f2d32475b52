"""Measures widecol beside HBase and RocksDB."""
