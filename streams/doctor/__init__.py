"""The checks of `standpipe doctor`, none of which changes anything of a deployment."""
