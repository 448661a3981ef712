"""A `getRepo` export: downloaded, spooled, verified and published as pages."""
