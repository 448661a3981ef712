"""What the role does with each input: frames, pages, answers, listings, commands and scans."""
