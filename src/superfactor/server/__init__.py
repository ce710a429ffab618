"""The web app and the HTTP API of an archive. `app.create_app` assembles them."""
