"""What tests share: tiny models, made-up rows, servers, and a driver for the steps."""
