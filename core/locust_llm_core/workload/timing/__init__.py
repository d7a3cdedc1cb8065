"""When requests are sent: arrivals in an open loop, and starts in a closed one."""
