"""Starting and stopping the server under test."""
