"""What several packages share: argument checks, fields, files and each op's options."""
