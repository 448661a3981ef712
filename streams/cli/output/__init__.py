"""What commands print: tables, the live panel, and numbers for people."""
