"""The files that CI systems show: JUnit XML and Markdown."""
