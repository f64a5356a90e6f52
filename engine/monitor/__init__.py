"""`nullsteer monitor`: a web page for a running `nullsteer live`, served by a client of its control socket."""
