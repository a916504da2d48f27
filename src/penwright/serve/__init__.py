"""`penwright serve`: OpenAI's protocol and a playground, over any loaded models."""
