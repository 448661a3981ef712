"""The gateway's questions to the database. None shows anything of an inactive account."""
