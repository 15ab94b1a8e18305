"""Speed measurements beside other frameworks. See docs/performance.md."""
