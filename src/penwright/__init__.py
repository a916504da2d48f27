"""Make language models write well."""
