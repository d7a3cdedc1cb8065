"""What a request may hold besides plain text: images, schemas, tools and a trace's prefixes."""
