"""Convert model weights between layouts, verify the result, and name the faulty tensor."""
