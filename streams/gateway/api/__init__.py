"""The routes of the admin API, of Tap's API and of the collection directory."""
